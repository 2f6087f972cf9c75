"""The `step` probe."""
