"""One module for each kind of file. Its `read(path, recogniser, options)` returns the file's `Table`s."""
