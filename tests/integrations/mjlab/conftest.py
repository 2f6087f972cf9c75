from importlib.util import find_spec

# These run in the environments of `make stacks`.
collect_ignore_glob = [] if find_spec("mjlab") else ["test_*.py"]
