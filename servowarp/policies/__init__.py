"""Running a trained policy, and scoring it."""
