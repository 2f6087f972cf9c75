"""Joints that no group names: their targets go to the XML's own actuators."""

from collections.abc import Sequence

import warp as wp

from servowarp.actuators.base import Actuator, Bus, Slots
from servowarp.actuators.mjcf.joints import Joint
from servowarp.runtime.kernels import Reals, kernel
from servowarp.runtime.threads import Launch


@kernel
def _step(slots: Slots, command: Reals, gear: Reals, ctrl: Reals) -> None:
    world, joint = wp.tid()
    ctrl[world, slots[joint].ctrl] = gear[world, joint] * command[world, slots[joint].column]


class NativeActuator(Actuator):
    """A position servo gets its target in joint units; any other actuator gets it as raw `ctrl`."""

    def __init__(self, joints: Sequence[Joint]) -> None:
        self._gears = [1.0 if joint.kp is None else joint.gear for joint in joints]

    def allocate(self, bus: Bus) -> None:
        self._step = bus.bind(_step, bus.command, bus.array(self._gears), bus.host.data("ctrl"))

    @property
    def step(self) -> Launch:
        return self._step
