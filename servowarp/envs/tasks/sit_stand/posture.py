"""The posture command, and starts in either posture.

The policy sees a flag: 1 to sit, 0 to stand. The rewards follow a hidden blend, which moves to it at a steady rate.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import warp as wp

from servowarp.envs.schedule import Stages
from servowarp.envs.tasks.sit_stand.settings import Commands, Variation
from servowarp.envs.terms.base import Term, struct
from servowarp.envs.terms.clock import Clock, centred, clock_key, make_clock, tick
from servowarp.envs.terms.events import set_start_rotation
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.state import State, age, control_period, joint_offset, trunk_height
from servowarp.runtime.kernels import Floats1D, func, vector_at
from servowarp.runtime.random import PER_EPISODE, stream_id, stream_key, uniform

_START = stream_id("start posture")
_LOWEST_STAND = -0.005  # m from the standing height


@wp.struct
class Posture:
    blend: Floats1D  # of each world: 0 standing, 1 seated
    sit: Floats1D  # rad from the start pose, for each joint
    midway: Floats1D  # the same, where the target's way turns
    midway_blend: float
    stand_height: float
    sit_height: float


def make_posture(robot: Robot, by_crouch: bool) -> Any:
    parts = robot.anatomy.parts
    standing, sitting = parts.stand_height or 0, parts.sit_height or 0

    def offsets(pose: Mapping[str, float] | None) -> np.ndarray:
        return robot.anatomy.by_joint(pose or {}, robot.home) - robot.home

    sit = offsets(parts.sit_pose)
    midway, blend = sit / 2, 0.5
    if by_crouch:
        midway, blend = offsets(parts.crouch_pose), (standing - (parts.crouch_height or 0)) / (standing - sitting)
    way = {"sit": robot.array(sit), "midway": robot.array(midway), "midway_blend": blend}
    return struct(Posture, blend=robot.zeros(), stand_height=standing, sit_height=sitting, **way)


@func
def _target(posture: Posture, blend: float, joint: int) -> float:
    """rad from the start pose."""
    if blend < posture.midway_blend:
        return posture.midway[joint] * blend / posture.midway_blend
    share = (blend - posture.midway_blend) / (1.0 - posture.midway_blend)
    return wp.lerp(posture.midway[joint], posture.sit[joint], share)


@func
def height_error(state: State, posture: Posture, world: int) -> float:
    return trunk_height(state, world) - wp.lerp(posture.stand_height, posture.sit_height, posture.blend[world])


@func
def joint_error(state: State, posture: Posture, world: int, joint: int) -> float:
    return joint_offset(state, world, joint) - _target(posture, posture.blend[world], joint)


@wp.struct
class Leeway:
    posture: Posture
    height: Floats1D


@func
def _strayed(state: State, own: Leeway, world: int) -> bool:
    return own.height[0] > 0.0 and wp.abs(height_error(state, own.posture, world)) > own.height[0]


def strayed(robot: Robot, posture: Any, height: float | Stages) -> Term:
    """The trunk is further than `height` from the target's."""
    return Term(_strayed, struct(Leeway, posture=posture, height=robot.staged(height)))


@wp.struct
class PostureCommand:
    posture: Posture
    clock: Clock
    alternate: bool
    change_seconds: float


@func
def _command(state: State, own: PostureCommand, world: int) -> None:
    posture, is_new = own.posture, age(state, world) == 0
    blend, flag = float(posture.blend[world]), float(state.commands[world, 0])
    if is_new:
        drop = posture.stand_height - trunk_height(state, world)
        blend = wp.clamp(drop / (posture.stand_height - posture.sit_height), 0.0, 1.0)
        flag = wp.round(blend)
    if tick(state, own.clock, world):
        drawn = wp.where(uniform(clock_key(state, own.clock, world), 0) < 0.5, 1.0, 0.0)
        flag = wp.where(own.alternate, 1.0 - flag, drawn)
    if not is_new:
        most = control_period(state) / own.change_seconds
        blend += wp.clamp(flag - blend, -most, most)
    posture.blend[world] = blend
    state.commands[world, 0] = flag


def command(robot: Robot, posture: Any, given: Commands) -> Term:
    clock = make_clock(robot, "posture", given.hold_seconds)
    timing = {"alternate": given.alternate, "change_seconds": given.change_seconds}
    return Term(_command, struct(PostureCommand, posture=posture, clock=clock, **timing))


@wp.struct
class Start:
    posture: Posture
    tilt: float
    seated_share: float
    midway_share: float
    seated_noise: float
    seated_lift: wp.vec2
    standing_lift: wp.vec2


@func
def _start(state: State, own: Start, world: int) -> None:
    key, qpos, at = stream_key(state.counters, world, _START, PER_EPISODE), state.start_qpos, state.trunk_qpos
    is_seated = uniform(key, 0) < own.seated_share
    lift = wp.where(is_seated, own.seated_lift, own.standing_lift)
    is_midway = uniform(key, 4) < own.midway_share
    blend = wp.where(is_seated, 1.0, wp.where(is_midway, own.posture.midway_blend * uniform(key, 5), 0.0))
    height = wp.lerp(own.posture.stand_height, own.posture.sit_height, blend)
    qpos[world, at + 2] = qpos.dtype(state.floor_height + height + wp.lerp(lift[0], lift[1], uniform(key, 1)))
    heading = wp.quat(vector_at(qpos, world, at + 4), float(qpos[world, at + 3]))
    set_start_rotation(state, world, heading * wp.quat_rpy(own.tilt * centred(key, 2), own.tilt * centred(key, 3), 0.0))
    for joint in range(state.joints.shape[0]):
        random = wp.rand_init(key, 6 + joint)
        noise = wp.where(is_seated, own.seated_noise * wp.randn(random), 0.0)
        angle = state.joints[joint].home + _target(own.posture, blend, joint) + noise
        qpos[world, state.joints[joint].slot.qpos] = qpos.dtype(angle)


def start(posture: Any, given: Variation) -> Term:
    """It follows `scatter`, whose place and heading it keeps."""
    own = struct(
        Start,
        posture=posture,
        tilt=given.start_tilt,
        seated_share=given.seated_share,
        midway_share=given.midway_share,
        seated_noise=given.seated_noise,
        seated_lift=wp.vec2(*given.seated_height),
        standing_lift=wp.vec2(*np.add(given.start_height, _LOWEST_STAND)),
    )
    return Term(_start, own)
