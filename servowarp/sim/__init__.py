"""A batch of robots under our actuators, on either engine."""
