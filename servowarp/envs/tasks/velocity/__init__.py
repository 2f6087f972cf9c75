"""Microduck follows a commanded twist and head pose. The settings are Pollen Robotics' recipe."""
