"""Microduck follows a commanded twist and head pose. The figures are Pollen Robotics' recipe."""
