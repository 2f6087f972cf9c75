"""Debounced contact and air time, counted in whole steps so that a long run loses no event."""

from typing import Any

import warp as wp

from servowarp.runtime.kernels import Flags, Floats, Ints, Mask, bind, kernel

_LONGEST = 2**30  # a clock stops here rather than wrap


@wp.struct
class Clocks:
    in_contact: Flags
    air_steps: Ints
    contact_steps: Ints
    last_air_steps: Ints
    touchdowns: Ints
    pending: Ints  # steps in a row that the raw gate has disagreed with `in_contact`


@kernel
def _tick(signal: Floats, threshold: float, debounce: int, clocks: Clocks) -> None:
    world, foot = wp.tid()
    raw = signal[world, foot] > threshold
    down = clocks.in_contact[world, foot]
    elapsed = clocks.air_steps[world, foot] + clocks.contact_steps[world, foot]
    if elapsed == 0:  # an episode's first reading is not a touchdown or a lift-off
        down = raw
    pending = wp.where(raw == down, 0, clocks.pending[world, foot] + 1)
    elapsed = wp.min(elapsed + 1, _LONGEST)
    if pending > debounce:
        if raw:
            clocks.last_air_steps[world, foot] = elapsed - pending
            clocks.touchdowns[world, foot] = clocks.touchdowns[world, foot] + 1
        down = raw
        elapsed = pending  # the new phase began when the raw gate first changed
        pending = 0
    clocks.in_contact[world, foot] = down
    clocks.pending[world, foot] = pending
    clocks.air_steps[world, foot] = wp.where(down, 0, elapsed)
    clocks.contact_steps[world, foot] = wp.where(down, elapsed, 0)


@kernel
def _clear(mask: Mask, clocks: Clocks) -> None:
    world, foot = wp.tid()
    if mask[world]:
        clocks.in_contact[world, foot] = False
        clocks.air_steps[world, foot] = 0
        clocks.contact_steps[world, foot] = 0
        clocks.last_air_steps[world, foot] = 0
        clocks.touchdowns[world, foot] = 0
        clocks.pending[world, foot] = 0


class ContactClock:
    """Follows `signal > threshold`, and ignores a change that lasts `debounce` ticks or fewer.

    All arrays are (worlds, feet).
    """

    def __init__(self, signal: wp.array, threshold: float, debounce: int) -> None:
        def zeros(dtype: Any = wp.int32) -> wp.array:
            return wp.zeros(signal.shape, dtype=dtype, device=signal.device)

        clocks: Any = Clocks()
        self.in_contact = clocks.in_contact = zeros(wp.bool)
        self.air_steps = clocks.air_steps = zeros()
        """Ticks since lift-off; 0 in contact."""
        self.contact_steps = clocks.contact_steps = zeros()
        self.last_air_steps = clocks.last_air_steps = zeros()
        """The length of the last finished swing."""
        self.touchdowns = clocks.touchdowns = zeros()
        """Landings in this episode."""
        clocks.pending = zeros()
        self._clocks = clocks
        self.tick = bind(_tick, signal.shape, signal, threshold, debounce, clocks, device=signal.device)

    def reset(self, mask: wp.array) -> None:
        wp.launch(_clear, self.in_contact.shape, [mask, self._clocks], device=mask.device)
