"""The parts of a legged robot that a task names: given, known of a bundled robot, or found from the MJCF."""
