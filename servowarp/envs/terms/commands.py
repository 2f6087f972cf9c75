"""Commands that several tasks have. A row is the task's own three values, then for a robot with a head ten more."""

from typing import Any

import warp as wp

from servowarp.envs.schedule import Stages
from servowarp.envs.terms.base import Term, struct
from servowarp.envs.terms.clock import Clock, centred, clock_key, make_clock, tick
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.settings import HeadCommands
from servowarp.envs.terms.state import State
from servowarp.runtime.kernels import Floats1D, func

HEAD, BODY, COMMANDS = 3, 7, 13  # where the head's and the body's start, and the whole row's length


@wp.struct
class UniformCommand:
    clock: Clock
    first: int
    sizes: Floats1D


@func
def _draw(state: State, own: UniformCommand, world: int) -> None:
    if tick(state, own.clock, world):
        key = clock_key(state, own.clock, world)
        for index in range(own.sizes.shape[0]):
            state.commands[world, own.first + index] = own.sizes[index] * centred(key, own.first + index)


def _uniform(robot: Robot, clock: Any, first: int, *sizes: float | Stages) -> Term:
    return Term(_draw, struct(UniformCommand, clock=clock, first=first, sizes=robot.staged(*sizes)))


def head_pose(robot: Robot, given: HeadCommands) -> Term:
    clock = make_clock(robot, "head", given.pose_seconds)
    return _uniform(robot, clock, HEAD, given.head_pitch, given.head_pitch, given.head_yaw, given.head_roll)


def body_pose(robot: Robot, seconds: tuple[float, float], shift: float, turn: float) -> Term:
    return _uniform(robot, make_clock(robot, "body", seconds), BODY, *[shift] * 3, *[turn] * 3)
