"""Ways to simulate candidate parameters against logs."""
