"""Logs of a servo on a bench, or of a robot. Importing this needs neither Warp nor MuJoCo.

A reader in `formats/` turns a file into `Table`s, `runs` cuts those into runs, and `cleaning` makes a `Log` of each.
"""

from servowarp.logs.log import Log, Pendulum
from servowarp.logs.options import LogOptions
from servowarp.logs.reading import read_logs
from servowarp.logs.writing import write_log

__all__ = ["Log", "LogOptions", "Pendulum", "read_logs", "write_log"]
