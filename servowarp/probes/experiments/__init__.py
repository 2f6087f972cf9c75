"""One file or folder for each probe."""
