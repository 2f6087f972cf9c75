"""Reading an MJCF's joints, and preparing them for our actuators."""
