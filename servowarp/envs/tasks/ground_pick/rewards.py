"""Ground pick's own reward terms. Heights are in m, forces in N and angles in rad."""

from typing import Any

import warp as wp

from servowarp.envs.tasks.ground_pick.cycle import HELD, down, phase, up
from servowarp.envs.terms.base import Term, struct
from servowarp.envs.terms.rewards import HEAD_JOINTS
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.state import (
    State,
    age,
    bell,
    joint_offset,
    joint_speed,
    joint_torque,
    level,
    tilt_cosine,
)
from servowarp.runtime.kernels import Ints, Ints1D, func, vector_at

_LOWEST, _PATH_WIDTH = 0.005, 0.05


@wp.struct
class Head:
    position: int  # addresses in `sensordata`
    direction: int
    standing_height: float  # of the beak


def make_head(robot: Robot) -> Any:
    height = robot.sim.start.site(robot.anatomy.parts.beak).xpos[2] - robot.anatomy.floor_height
    addresses = {"position": "beak_position", "direction": "beak_direction"}
    return struct(Head, standing_height=height, **{key: robot.sensor(name) for key, name in addresses.items()})


@func
def _height(state: State, own: Head, world: int) -> float:
    return float(state.sensordata[world, own.position + 2]) - state.floor_height


@func
def beak_height(state: State, own: Head, world: int) -> float:
    return down(state, world) * bell(_height(state, own, world), 0.1)


@func
def beak_direction(state: State, own: Head, world: int) -> float:
    return -down(state, world) * float(state.sensordata[world, own.direction + 2])


@func
def beak_path(state: State, own: Head, world: int) -> float:
    target = wp.lerp(own.standing_height, _LOWEST, wp.smoothstep(0.0, 1.0, down(state, world)))
    return wp.exp(-wp.abs(_height(state, own, world) - target) / _PATH_WIDTH)


@func
def legs_home(state: State, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head < 0:
            total += bell(joint_offset(state, world, joint), 0.3)
    return up(state, world) * total / float(state.joints.shape[0] - HEAD_JOINTS)


@func
def head_home(state: State, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head >= 0:
            total += bell(joint_offset(state, world, joint), 0.15)
    return up(state, world) * total / float(HEAD_JOINTS)


@func
def upright_on_return(state: State, world: int) -> float:
    return up(state, world) * wp.exp(-(1.0 - tilt_cosine(state, world)) / 0.16)


@func
def head_speed(state: State, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head >= 0:
            total += wp.pow(joint_speed(state, world, joint), 2.0)
    return wp.where(phase(state, world) < HELD, total / float(HEAD_JOINTS), 0.0)


@func
def head_action_rate(state: State, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head >= 0:
            total += wp.pow(state.action[world, joint] - state.previous_action[world, joint], 2.0)
    return total


@func
def torque(state: State, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        total += wp.pow(joint_torque(state, world, joint), 2.0)
    return total


@func
def feet_down(state: State, world: int) -> float:
    """The share of feet on the floor. The recipe counts contact points, so that one sole can earn it all."""
    total = float(0.0)
    for foot in range(state.feet.shape[0]):
        total += wp.where(state.in_contact[world, foot], 1.0, 0.0)
    return total / float(state.feet.shape[0])


@wp.struct
class Soles:
    normals: Ints1D  # addresses in `sensordata`
    forces: Ints1D
    touchdowns: Ints  # as of the previous control step


@func
def _feet_flat(state: State, own: Soles, world: int) -> float:
    total = float(0.0)
    for foot in range(state.feet.shape[0]):
        total += wp.length_sq(level(vector_at(state.sensordata, world, own.normals[foot])))
    return total


@func
def _landing(state: State, own: Soles, world: int) -> float:
    total = float(0.0)
    for foot in range(state.feet.shape[0]):
        if state.touchdowns[world, foot] != wp.where(age(state, world) > 1, own.touchdowns[world, foot], 0):
            total += wp.length(vector_at(state.sensordata, world, own.forces[foot]))
        own.touchdowns[world, foot] = state.touchdowns[world, foot]
    return total


def soles(robot: Robot) -> tuple[Term, Term]:
    """The costs of tilted soles, and of hard landings."""
    addresses = {"normals": robot.sensors("sole_normal"), "forces": robot.sensors("floor_force")}
    own = struct(Soles, touchdowns=robot.zeros(robot.feet, dtype=wp.int32), **addresses)
    return Term(_feet_flat, own), Term(_landing, own)
