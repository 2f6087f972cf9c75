"""The actuators that come with servowarp. They use the same contract as a plugin."""
