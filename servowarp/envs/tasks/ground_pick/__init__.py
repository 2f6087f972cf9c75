"""Bring the beak to the floor, and stand again."""
