"""The `gate` probe."""
