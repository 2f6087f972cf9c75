"""The named pieces of a legged task, and how they are fused into four kernels."""
