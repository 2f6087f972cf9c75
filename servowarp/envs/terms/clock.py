"""A clock in each world, for a command or an event that comes at random times."""

from typing import Any

import numpy as np
import warp as wp

from servowarp.envs.terms.base import struct
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.state import State, age
from servowarp.runtime.kernels import Ints1D, func
from servowarp.runtime.random import PER_STEP, stream_id, stream_key, uniform

# Released runs repeat only while these keep their streams, and the wait keeps its draw.
_STREAMS = {name: stream_id("events") + number for number, name in enumerate(("twist", "head", "body", "push"))}
_WAIT_DRAW = 13


@wp.struct
class Clock:
    stream: int
    least: int  # control steps
    most: int
    left: Ints1D


def make_clock(robot: Robot, name: str, seconds: tuple[float, float]) -> Any:
    least, most = np.clip(np.rint(np.array(seconds) / robot.sim.control_dt), 1, 2**30).astype(int).tolist()
    stream = _STREAMS.get(name, stream_id(name))
    return struct(Clock, stream=stream, least=least, most=most, left=robot.zeros(dtype=wp.int32))


@func
def clock_key(state: State, clock: Clock, world: int) -> int:
    """For the draws of this step."""
    return stream_key(state.counters, world, clock.stream, PER_STEP)


@func
def tick(state: State, clock: Clock, world: int) -> bool:
    """True at an episode's start, and whenever the wait is over."""
    clock.left[world] = clock.left[world] - 1
    is_due = age(state, world) == 0 or clock.left[world] <= 0
    if is_due:
        share = uniform(clock_key(state, clock, world), _WAIT_DRAW)
        clock.left[world] = wp.min(clock.least + int(share * float(clock.most - clock.least + 1)), clock.most)
    return is_due


@wp.func
def centred(key: int, index: int) -> float:
    """Uniform in ±1."""
    return 2.0 * uniform(key, index) - 1.0
