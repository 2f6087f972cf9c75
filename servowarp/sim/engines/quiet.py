"""Holding back MuJoCo's line for each troubled world, and its log file. `Sim.health` reports them instead."""

import threading
from typing import Any

import mujoco


class _Quiet:
    """The setting is the whole process's, so the first thread to enter changes it and the last to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._before: Any = None
        self._silent = mujoco.MjLogConfig.get()
        self._silent.logto_console = self._silent.logto_file = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = mujoco.MjLogConfig.get()
                self._silent.set()
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._before.set()

    def after_fork(self) -> None:
        """The threads that were inside stayed behind, and will never leave."""
        if self._inside:
            self._before.set()
        self._lock, self._inside = threading.Lock(), 0


QUIET = _Quiet()
