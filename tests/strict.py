"""A CPU that is as unforgiving as a GPU, so that faults of the GPU path show without one."""

import sys
from collections import Counter
from contextlib import contextmanager

import pytest
import warp as wp

from servowarp.runtime import graphs

# These ask a real driver, or torch, whatever the answer.
_TOLD_THE_TRUTH = ("servowarp.runtime.graphs", "servowarp.training.learner")


class CaptureFault(Exception):
    """What CUDA refuses in a capture."""


def _caller():
    return sys._getframe(2).f_globals["__name__"]


def _is_fooled(module):
    return module.startswith("servowarp.") and module not in _TOLD_THE_TRUTH


@contextmanager
def strict():
    """In it servowarp takes its CUDA branches, and `.numpy()` gives a read-only copy, or raises in a capture.

    It yields the count of those reads, by the module that made them.
    """
    reads, device = Counter(), type(wp.get_device("cpu"))
    numpy, assign, is_capturing = wp.array.numpy, wp.array.assign, device.is_capturing.fget
    pretended = []

    def read_back(array, *arguments, **options):
        if array.device.is_capturing:
            raise CaptureFault(f"{_caller()} reads an array back in a capture")
        reads[_caller()] += 1
        values = numpy(array, *arguments, **options).copy()
        values.flags.writeable = False
        return values

    def upload(array, source):
        if array.device.is_capturing and not isinstance(source, wp.array):
            raise CaptureFault(f"{_caller()} writes values from the host in a capture")
        assign(array, source)

    def pretend_to_capture(replay):
        """For a Warp that captures on a GPU only: the second call is held to a capture's rules."""
        replay.calls = getattr(replay, "calls", 0) + 1
        pretended.extend([replay] * (replay.calls == 2))
        try:
            replay._launches()
        finally:
            pretended.clear()

    with pytest.MonkeyPatch.context() as patch, wp.ScopedDevice("cpu"):
        patch.setattr(wp.array, "numpy", read_back)
        patch.setattr(wp.array, "assign", upload)
        patch.setattr(device, "is_cuda", property(lambda _: _is_fooled(_caller())))
        patch.setattr(device, "is_cpu", property(lambda _: not _is_fooled(_caller())))
        if not graphs.can_capture(wp.get_device("cpu")):
            patch.setattr("servowarp.sim.engines.mjwarp_engine.can_capture", lambda _: True)
            patch.setattr(graphs.GraphReplay, "__call__", pretend_to_capture)
            patch.setattr(device, "is_capturing", property(lambda own: bool(pretended) or is_capturing(own)))
        yield reads
