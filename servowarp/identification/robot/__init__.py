"""Fitting a whole robot to its own logs, and replaying them. Start at `fitting.py`."""
