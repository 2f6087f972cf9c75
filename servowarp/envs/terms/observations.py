"""True values for the actor and the critic. The actor's names are those of a policy's contract."""

from typing import Any

import numpy as np
import warp as wp

from servowarp.envs.task import Mirror
from servowarp.envs.terms.base import Observation, signs, struct
from servowarp.envs.terms.commands import BODY, COMMANDS, HEAD
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.state import (
    State,
    foot_height,
    joint_offset,
    joint_speed,
    projected_gravity,
    trunk_spin,
    trunk_velocity,
)
from servowarp.runtime.kernels import Ints1D, func

VECTOR, SPIN = signs(1, -1, 1), signs(-1, 1, -1)


@func
def _angular_velocity(state: State, world: int, axis: int) -> float:
    return trunk_spin(state, world)[axis]


@func
def _gravity(state: State, world: int, axis: int) -> float:
    return projected_gravity(state, world)[axis]


@func
def _last_action(state: State, world: int, joint: int) -> float:
    return state.action[world, joint]


def proprioception(robot: Robot) -> dict[str, Observation]:
    """What a robot's own sensors give: 6 values, and 3 for each joint."""
    joints: dict[str, Any] = {"size": robot.joints, "mirror": robot.anatomy.joint_mirror}
    return {
        "angular_velocity": Observation(_angular_velocity, size=3, mirror=SPIN),
        "gravity": Observation(_gravity, size=3, mirror=VECTOR),
        "joint_position": Observation(joint_offset, **joints),
        "joint_velocity": Observation(joint_speed, **joints),
        "last_action": Observation(_last_action, **joints),
    }


@wp.struct
class CommandPart:
    first: int


@func
def _command(state: State, own: CommandPart, world: int, index: int) -> float:
    return state.commands[world, own.first + index]


def command(first: int, mirror: Mirror, **contract: Any) -> Observation:
    """A part of the row of commands, as long as its mirror."""
    own = struct(CommandPart, first=first)
    return Observation(_command, own, size=len(mirror.sign), mirror=mirror, contract=contract)


def pose_commands(robot: Robot) -> dict[str, Observation]:
    """For a robot with a head. A contract holds both at rest."""
    if not robot.anatomy.head:
        return {}
    return {
        "head_command": command(HEAD, signs(1, 1, -1, -1), kind="constant", size=BODY - HEAD),
        "body_command": command(BODY, signs(1, -1, 1, -1, 1, -1), kind="constant", size=COMMANDS - BODY),
    }


@func
def _linear_velocity(state: State, world: int, axis: int) -> float:
    return trunk_velocity(state, world)[axis]


@func
def _air_time(state: State, world: int, foot: int) -> float:
    return float(state.air_steps[world, foot]) * state.timestep


@func
def _contact(state: State, world: int, foot: int) -> float:
    return wp.where(state.in_contact[world, foot], 1.0, 0.0)


def linear_velocity() -> Observation:
    return Observation(_linear_velocity, size=3, mirror=VECTOR)


def foot_heights(robot: Robot) -> Observation:
    return Observation(foot_height, size=robot.feet, mirror=robot.anatomy.foot_mirror)


def air_times(robot: Robot) -> Observation:
    return Observation(_air_time, size=robot.feet, mirror=robot.anatomy.foot_mirror)


def contacts(robot: Robot) -> Observation:
    return Observation(_contact, size=robot.feet, mirror=robot.anatomy.foot_mirror)


@wp.struct
class FootForces:
    addresses: Ints1D


@wp.func
def _squashed(force: float) -> float:
    return wp.sign(force) * wp.log(1.0 + wp.abs(force))


@func
def _contact_force(state: State, world: int, index: int) -> float:
    return _squashed(float(state.sensordata[world, state.feet[index // 3].force + index % 3]))


@func
def _net_force(state: State, own: FootForces, world: int, index: int) -> float:
    return _squashed(float(state.sensordata[world, own.addresses[index // 3] + index % 3]))


def contact_forces(robot: Robot) -> Observation:
    """Of each foot's strongest contact. On a level floor, the second axis of a contact's frame is the world's y."""
    return Observation(_contact_force, size=3 * robot.feet, mirror=_forces_mirror(robot))


def net_forces(robot: Robot) -> Observation:
    """From the floor on each foot, in the world's frame. It needs `add_floor_sensors`."""
    own = struct(FootForces, addresses=robot.sensors("floor_force"))
    return Observation(_net_force, own, size=3 * robot.feet, mirror=_forces_mirror(robot))


def _forces_mirror(robot: Robot) -> Mirror | None:
    feet = robot.anatomy.foot_mirror
    return feet and Mirror((3 * feet.source[:, None] + VECTOR.source).ravel(), np.tile(VECTOR.sign, robot.feet))
