"""The fifteen reward terms before their weights, and the fall that ends an episode."""

import math
from typing import Any

import numpy as np
import warp as wp

from servowarp.actuators.base import Slot
from servowarp.envs.actions import joint_ranges
from servowarp.envs.task import Buffers
from servowarp.envs.tasks.velocity.events import HEAD
from servowarp.envs.tasks.velocity.robot import (
    HEAD_JOINTS,
    HEAD_START,
    JOINTS,
    SensorAddresses,
    joint_angle,
    projected_gravity,
    trunk_rotation,
)
from servowarp.envs.tasks.velocity.settings import Rewards, VelocitySettings
from servowarp.runtime.kernels import Flags, Floats, Ints, Ints1D, Mask, Reals, bind, kernel, records, vector_at
from servowarp.sim.sim import Sim

TERMS = tuple(Rewards.model_fields)
(
    _LINEAR_VELOCITY,
    _ANGULAR_VELOCITY,
    _UPRIGHT,
    _HEAD_TRACKING,
    _HEAD_BIAS,
    _LEG_POSE,
    _AIR_TIME,
    _FOOT_CLEARANCE,
    _SWING_HEIGHT,
    _FOOT_SLIP,
    _TRUNK_ROTATION,
    _SELF_COLLISION,
    _JOINT_LIMITS,
    _ANGULAR_MOMENTUM,
    _ACTION_RATE,
) = range(len(TERMS))

_LINEAR_VARIANCE, _ANGULAR_VARIANCE, _UPRIGHT_VARIANCE, _HEAD_VARIANCE = 0.1, 0.5, 0.05, 0.25
_STANDING_STD, _MOVING_STD = (0.1, 0.05, 0.15, 0.15, 0.1), (0.3, 0.05, 0.4, 0.4, 0.25)  # rad, hip yaw to ankle
_HEAD_SMOOTHING = 0.02
_SWING_TOP = 0.02  # m
_SOFT_RANGE = 0.9
_STANDING_TWIST = 0.01  # a twist up to this size means standing


@wp.struct
class ScoredJoint:
    slot: Slot
    home: float
    soft_low: float
    soft_high: float
    standing_std: float
    moving_std: float


@wp.struct
class RewardState:
    head_error: Floats  # its exponential average
    peak: Floats  # of each foot's present swing, m
    touchdowns: Ints  # as of the previous control step


ScoredJoints: Any = wp.array(dtype=ScoredJoint)


@wp.func
def _is_moving(commands: Floats, world: int) -> bool:
    return wp.length(wp.vec2(commands[world, 0], commands[world, 1])) + wp.abs(commands[world, 2]) > _STANDING_TWIST


@kernel
def _score_trunk(
    sensors: SensorAddresses,
    min_upright: float,
    qpos: Reals,
    qvel: Reals,
    sensordata: Reals,
    commands: Floats,
    # Out:
    terms: Floats,
    failure: Ints1D,
) -> None:
    world = wp.tid()
    rotation = trunk_rotation(qpos, world)
    velocity = wp.quat_rotate_inv(rotation, vector_at(qvel, world, 0))
    spin, gravity = vector_at(qvel, world, 3), projected_gravity(rotation)
    world_spin = wp.quat_rotate(rotation, spin)
    linear_error = velocity - wp.vec3(commands[world, 0], commands[world, 1], 0.0)
    angular_error = spin - wp.vec3(0.0, 0.0, commands[world, 2])
    terms[world, _LINEAR_VELOCITY] = wp.exp(-wp.length_sq(linear_error) / _LINEAR_VARIANCE)
    terms[world, _ANGULAR_VELOCITY] = wp.exp(-wp.length_sq(angular_error) / _ANGULAR_VARIANCE)
    terms[world, _UPRIGHT] = wp.exp(-wp.length_sq(wp.vec2(gravity[0], gravity[1])) / _UPRIGHT_VARIANCE)
    terms[world, _TRUNK_ROTATION] = wp.length_sq(wp.vec2(world_spin[0], world_spin[1]))
    terms[world, _ANGULAR_MOMENTUM] = wp.length_sq(vector_at(sensordata, world, sensors.angular_momentum))
    touching = float(0.0)
    for pair in range(3):
        touching += wp.min(float(sensordata[world, sensors.hull_pairs[pair]]), 1.0)
    terms[world, _SELF_COLLISION] = touching
    failure[world] = wp.where(-gravity[2] < min_upright, 1, 0)


@kernel
def _score_joints(
    joints: ScoredJoints,
    qpos: Reals,
    commands: Floats,
    action: Floats,
    previous_action: Floats,
    state: RewardState,
    # Out:
    terms: Floats,
) -> None:
    world = wp.tid()
    is_moving = _is_moving(commands, world)
    tracking, bias, pose, beyond, change = float(0.0), float(0.0), float(0.0), float(0.0), float(0.0)
    for column in range(joints.shape[0]):
        joint = joints[column]
        angle = joint_angle(qpos, world, joint.slot)
        beyond += wp.max(joint.soft_low - angle, 0.0) + wp.max(angle - joint.soft_high, 0.0)
        step = action[world, column] - previous_action[world, column]
        change += step * step
        head = column - HEAD_START
        if head >= 0 and head < HEAD_JOINTS:
            error = angle - joint.home - commands[world, HEAD + head]
            tracking += wp.exp(-error * error / _HEAD_VARIANCE)
            state.head_error[world, head] = wp.lerp(state.head_error[world, head], error, _HEAD_SMOOTHING)
            bias += wp.abs(state.head_error[world, head])
        else:
            offset = (angle - joint.home) / wp.where(is_moving, joint.moving_std, joint.standing_std)
            pose += offset * offset
    terms[world, _HEAD_TRACKING] = tracking / float(HEAD_JOINTS)
    terms[world, _HEAD_BIAS] = -bias / float(HEAD_JOINTS)
    terms[world, _LEG_POSE] = wp.exp(-pose / float(JOINTS - HEAD_JOINTS))
    terms[world, _JOINT_LIMITS] = beyond
    terms[world, _ACTION_RATE] = change


@kernel
def _score_feet(
    sensors: SensorAddresses,
    swing_steps: wp.vec2,
    sensordata: Reals,
    in_contact: Flags,
    air_steps: Ints,
    touchdowns: Ints,
    commands: Floats,
    state: RewardState,
    # Out:
    terms: Floats,
) -> None:
    world = wp.tid()
    swinging, clearance, landing, slip = float(0.0), float(0.0), float(0.0), float(0.0)
    for foot in range(2):
        height = float(sensordata[world, sensors.foot_position[foot] + 2])
        velocity = vector_at(sensordata, world, sensors.foot_velocity[foot])
        speed = wp.length(wp.vec2(velocity[0], velocity[1]))
        aloft = float(air_steps[world, foot])
        if aloft > swing_steps[0] and aloft < swing_steps[1]:
            swinging += 1.0
        clearance += wp.abs(height - _SWING_TOP) * speed
        if touchdowns[world, foot] != state.touchdowns[world, foot]:
            miss = state.peak[world, foot] / _SWING_TOP - 1.0
            landing += miss * miss
            state.peak[world, foot] = 0.0
            state.touchdowns[world, foot] = touchdowns[world, foot]
        if in_contact[world, foot]:
            slip += speed * speed
        else:
            state.peak[world, foot] = wp.max(state.peak[world, foot], height)
    moving = wp.where(_is_moving(commands, world), 1.0, 0.0)
    terms[world, _AIR_TIME] = moving * swinging
    terms[world, _FOOT_CLEARANCE] = moving * clearance
    terms[world, _SWING_HEIGHT] = moving * landing
    terms[world, _FOOT_SLIP] = moving * slip


@kernel
def _reset(chosen: Mask, state: RewardState) -> None:
    world = wp.tid()
    if chosen[world]:
        for head in range(HEAD_JOINTS):
            state.head_error[world, head] = 0.0
        for foot in range(2):
            state.peak[world, foot] = 0.0
            state.touchdowns[world, foot] = 0


class Scorer:
    def __init__(self, config: VelocitySettings, sim: Sim, buffers: Buffers, sensors: Any, commands: wp.array) -> None:
        def launch(compiled: wp.Kernel, *arguments: Any) -> Any:
            return bind(compiled, sim.worlds, *arguments, device=sim.device)

        state: Any = RewardState()
        state.head_error = wp.zeros((sim.worlds, HEAD_JOINTS), dtype=wp.float32, device=sim.device)
        state.peak = wp.zeros((sim.worlds, 2), dtype=wp.float32, device=sim.device)
        state.touchdowns = wp.zeros((sim.worlds, 2), dtype=wp.int32, device=sim.device)
        sensordata, terms = sim.data("sensordata"), buffers.terms
        trunk = sensors, math.cos(config.max_tilt), sim.qpos, sim.qvel, sensordata
        swing_steps = wp.vec2(*(seconds / sim.timestep for seconds in config.swing_seconds))
        feet = sensors, swing_steps, sensordata, sim.feet.in_contact, sim.feet.air_steps, sim.feet.touchdowns
        actions = buffers.action, buffers.previous_action
        self._parts = (
            launch(_score_trunk, *trunk, commands, terms, buffers.failure),
            launch(_score_joints, _pack_joints(sim), sim.qpos, commands, *actions, state, terms),
            launch(_score_feet, *feet, commands, state, terms),
        )
        self.reset = launch(_reset, buffers.chosen, state)

    def score(self) -> None:
        for part in self._parts:
            part()


def _pack_joints(sim: Sim) -> wp.array:
    joints = records(ScoredJoint, JOINTS)
    joints["slot"], joints["home"] = sim.drive.addresses, sim.home
    low, high = np.nan_to_num(joint_ranges(sim), posinf=1e6, neginf=-1e6).T
    margin = (1 - _SOFT_RANGE) / 2 * (high - low)
    joints["soft_low"], joints["soft_high"] = low + margin, high - margin
    for name, leg in (("standing_std", _STANDING_STD), ("moving_std", _MOVING_STD)):
        joints[name] = [*leg, *[0] * HEAD_JOINTS, *leg]
    return wp.array(joints, dtype=ScoredJoint, device=sim.device)
