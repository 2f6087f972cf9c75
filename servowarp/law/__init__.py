"""What a servo does in one physics step. Start at `step.py`."""
