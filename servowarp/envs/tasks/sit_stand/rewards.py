"""Sit-stand's own reward terms. Heights are in m, speeds in m/s and angles in rad."""

import math

import warp as wp

from servowarp.envs.tasks.sit_stand.posture import Posture, height_error, joint_error
from servowarp.envs.terms.base import Term, struct
from servowarp.envs.terms.rewards import HEAD_JOINTS, Address, head_error
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.state import (
    State,
    age,
    bell,
    control_period,
    joint_torque,
    level,
    tilt_cosine,
    trunk_height,
    world_velocity,
)
from servowarp.runtime.kernels import Floats, Floats1D, func, vector_at

_FASTEST_DROP, _FASTEST_RISE = 0.05, 0.08
_RISE_PAYS_TO = 0.01  # over the standing height
_HIGH_FROM, _HIGH_TO = 0.015, 0.04  # over the seated height
_TOPPLED, _UPRIGHT = math.cos(math.radians(60)), math.cos(math.radians(25))
_ARRIVED = 0.02  # of the blend


@wp.func
def _smooth_step(value: float, start: float, end: float) -> float:
    """From 0 at `start` to 1 at `end`, which may be the lower."""
    share = wp.clamp((value - start) / (end - start), 0.0, 1.0)
    return share * share * (3.0 - 2.0 * share)


@func
def _legs(state: State) -> float:
    return float(state.joints.shape[0] - HEAD_JOINTS)


@func
def leg_pose(state: State, own: Posture, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head < 0:
            total += bell(joint_error(state, own, world, joint), 0.5)
    return total / _legs(state)


@func
def leg_error(state: State, own: Posture, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head < 0:
            total += wp.abs(joint_error(state, own, world, joint))
    return total / _legs(state)


@func
def height_wide(state: State, own: Posture, world: int) -> float:
    return bell(height_error(state, own, world), 0.04)


@func
def height_narrow(state: State, own: Posture, world: int) -> float:
    return bell(height_error(state, own, world), 0.015)


@func
def height_distance(state: State, own: Posture, world: int) -> float:
    return wp.abs(height_error(state, own, world))


@func
def rising(state: State, own: Posture, world: int) -> float:
    should_rise = state.commands[world, 0] == 0.0 and trunk_height(state, world) < own.stand_height + _RISE_PAYS_TO
    return wp.where(should_rise, wp.clamp(world_velocity(state, world)[2], 0.0, _FASTEST_RISE), 0.0)


@func
def dropping_fast(state: State, world: int) -> float:
    return wp.max(-world_velocity(state, world)[2] - _FASTEST_DROP, 0.0)


@func
def rising_fast(state: State, world: int) -> float:
    return wp.max(world_velocity(state, world)[2] - _FASTEST_RISE, 0.0)


@func
def upright_when_high(state: State, own: Posture, world: int) -> float:
    high = _smooth_step(trunk_height(state, world) - own.sit_height, _HIGH_FROM, _HIGH_TO)
    return tilt_cosine(state, world) * high


@func
def stillness(state: State, own: Posture, world: int) -> float:
    if wp.abs(own.blend[world] - state.commands[world, 0]) > _ARRIVED:
        return 0.0
    at_height = _smooth_step(wp.abs(height_error(state, own, world)), 0.03, 0.012)
    is_upright = _smooth_step(tilt_cosine(state, world), _TOPPLED, _UPRIGHT)
    return bell(wp.length(world_velocity(state, world)), 0.05) * at_height * is_upright


@func
def all_at_once(state: State, own: Posture, world: int) -> float:
    squares = 1.0 - tilt_cosine(state, world)
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head < 0:
            squares += wp.pow(joint_error(state, own, world, joint), 2.0) / _legs(state)
        else:
            squares += wp.pow(head_error(state, world, joint), 2.0) / float(HEAD_JOINTS)
    return bell(height_error(state, own, world), 0.03) * wp.exp(-squares / 0.16)


@wp.struct
class LastSpeed:
    value: Floats1D


@func
def _vertical_shock(state: State, own: LastSpeed, world: int) -> float:
    speed = world_velocity(state, world)[2]
    before = own.value[world]  # on its own line: in a tuple, Warp keeps a reference and reads it later
    own.value[world] = speed
    return wp.where(age(state, world) > 1, wp.abs(speed - before) / control_period(state), 0.0)


def vertical_shock(robot: Robot) -> Term:
    return Term(_vertical_shock, struct(LastSpeed, value=robot.zeros()))


@wp.struct
class LastTorques:
    values: Floats


@func
def _torque_rate(state: State, own: LastTorques, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        torque = joint_torque(state, world, joint)
        total += wp.pow(torque - own.values[world, joint], 2.0)
        own.values[world, joint] = torque
    return wp.where(age(state, world) > 1, total, 0.0)


def torque_rate(robot: Robot) -> Term:
    return Term(_torque_rate, struct(LastTorques, values=robot.zeros(robot.joints)))


@func
def _off_balance(state: State, own: Address, world: int) -> float:
    middle = wp.vec3()
    for foot in range(state.feet.shape[0]):
        middle += vector_at(state.sensordata, world, state.feet[foot].position) / float(state.feet.shape[0])
    return (1.0 - state.commands[world, 0]) * wp.length(level(vector_at(state.sensordata, world, own.value) - middle))


def off_balance(robot: Robot) -> Term:
    """While it should stand: how far the centre of mass is from over the middle of the feet."""
    return Term(_off_balance, struct(Address, value=robot.sensor("centre_of_mass")))
