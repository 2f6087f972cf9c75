"""Feet, and what they touch."""
