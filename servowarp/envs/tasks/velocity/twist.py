"""The twist command, and the rewards for following it."""

from typing import Any

import warp as wp

from servowarp.envs.tasks.velocity.settings import Commands
from servowarp.envs.terms.base import Observation, Term, signs, struct
from servowarp.envs.terms.clock import Clock, centred, clock_key, make_clock, tick
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.state import (
    State,
    age,
    control_period,
    level,
    trunk_rotation,
    trunk_spin,
    trunk_velocity,
    world_spin,
    world_velocity,
)
from servowarp.runtime.kernels import Floats, Floats1D, func, vector_at
from servowarp.runtime.random import uniform

MIRROR = signs(1, -1, -1)
_STANDING_TWIST = 0.01  # a twist up to this size means standing
_LINEAR_VARIANCE, _ANGULAR_VARIANCE = 0.1, 0.5
_VELOCITY_SECONDS, _YAW_SECONDS = 0.25, 0.8  # of the running means: about one stride, and three
_VELOCITY_WIDTH, _YAW_WIDTH = 0.15, 0.3  # m/s and rad/s


@wp.struct
class TwistCommand:
    clock: Clock
    size: wp.vec3
    is_fixed: bool
    shares: Floats1D  # ahead, turning, standing
    ahead_speed: float
    turning_rate: wp.vec2


@wp.func
def _draw(own: TwistCommand, key: int) -> wp.vec3:
    if own.is_fixed:
        return own.size
    twist = wp.cw_mul(own.size, wp.vec3(centred(key, 0), centred(key, 1), centred(key, 2)))
    if uniform(key, 3) < own.shares[0]:
        twist = wp.vec3(wp.max(wp.abs(twist[0]), own.ahead_speed), 0.0, 0.0)
    if uniform(key, 4) < own.shares[1]:
        rate = wp.lerp(own.turning_rate[0], own.turning_rate[1], uniform(key, 5))
        twist = wp.vec3(0.0, 0.0, rate * wp.sign(centred(key, 6)))
    if uniform(key, 7) < own.shares[2]:
        twist = wp.vec3()
    return twist


@func
def _command(state: State, own: TwistCommand, world: int) -> None:
    if tick(state, own.clock, world):
        twist = _draw(own, clock_key(state, own.clock, world))
        for axis in range(3):
            state.commands[world, axis] = twist[axis]


def command(robot: Robot, given: Commands) -> Term:
    own = struct(
        TwistCommand,
        clock=make_clock(robot, "twist", given.twist_seconds),
        size=wp.vec3(*(given.fixed or given.twist)),
        is_fixed=given.fixed is not None,
        shares=robot.staged(given.ahead_share, given.turning_share, given.standing_share),
        ahead_speed=given.ahead_speed,
        turning_rate=wp.vec2(*given.turning_rate),
    )
    return Term(_command, own)


@func
def moving(state: State, world: int) -> float:
    """1, or 0 where the robot is told to stand."""
    twist = vector_at(state.commands, world, 0)
    return wp.where(wp.length(level(twist)) + wp.abs(twist[2]) > _STANDING_TWIST, 1.0, 0.0)


@func
def linear_velocity(state: State, world: int) -> float:
    error = trunk_velocity(state, world) - wp.vec3(state.commands[world, 0], state.commands[world, 1], 0.0)
    return wp.exp(-wp.length_sq(error) / _LINEAR_VARIANCE)


@func
def angular_velocity(state: State, world: int) -> float:
    error = trunk_spin(state, world) - wp.vec3(0.0, 0.0, state.commands[world, 2])
    return wp.exp(-wp.length_sq(error) / _ANGULAR_VARIANCE)


@wp.struct
class MeanErrors:
    """Running means of the twist's error. A gait's sway hides a steady error from a reward on each instant."""

    values: Floats


@func
def _follow(state: State, own: MeanErrors, world: int, axis: int, value: float, seconds: float) -> float:
    before = wp.where(age(state, world) > 1, own.values[world, axis], 0.0)
    share = wp.min(control_period(state) / seconds, 1.0)
    own.values[world, axis] = wp.lerp(before, value - state.commands[world, axis], share)
    return own.values[world, axis]


@func
def _mean_velocity(state: State, own: MeanErrors, world: int) -> float:
    ahead = wp.normalize(level(wp.quat_rotate(trunk_rotation(state, world), wp.vec3(1.0, 0.0, 0.0))))
    velocity = level(world_velocity(state, world))
    along = _follow(state, own, world, 0, wp.dot(ahead, velocity), _VELOCITY_SECONDS)
    across = _follow(state, own, world, 1, wp.dot(wp.vec2(-ahead[1], ahead[0]), velocity), _VELOCITY_SECONDS)
    return wp.exp(-wp.length(wp.vec2(along, across)) / _VELOCITY_WIDTH)


@func
def _mean_yaw_rate(state: State, own: MeanErrors, world: int) -> float:
    error = _follow(state, own, world, 2, world_spin(state, world)[2], _YAW_SECONDS)
    return wp.exp(-wp.abs(error) / _YAW_WIDTH)


@func
def _mean_error(state: State, own: MeanErrors, world: int, axis: int) -> float:
    return wp.where(age(state, world) > 0, own.values[world, axis], 0.0)


def running_means(robot: Robot) -> tuple[Term, Term, Observation]:
    """The rewards for the mean velocity and the mean yaw rate, and the three errors for the critic."""
    own: Any = struct(MeanErrors, values=robot.zeros(3))
    return Term(_mean_velocity, own), Term(_mean_yaw_rate, own), Observation(_mean_error, own, size=3, mirror=MIRROR)
