"""How kernels are compiled, launched and made fast. It needs Warp, and knows nothing of servos."""
