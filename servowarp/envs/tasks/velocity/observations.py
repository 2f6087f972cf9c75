"""The actor's 61 values, which are the contract of the real robot's runtime, and the critic's 76."""

from typing import Any

import numpy as np
import warp as wp

from servowarp.actuators.base import Slot, Slots
from servowarp.envs.task import Buffers, Mirror
from servowarp.envs.tasks.velocity.events import centred
from servowarp.envs.tasks.velocity.robot import (
    JOINTS,
    SensorAddresses,
    joint_angle,
    joint_speed,
    projected_gravity,
    trunk_rotation,
)
from servowarp.envs.tasks.velocity.settings import Noise
from servowarp.runtime.kernels import Flags, Floats, Floats1D, Ints, Mask, Reals, bind, kernel, vector_at
from servowarp.runtime.random import PER_EPISODE, PER_STEP, PER_WORLD, Counters, stream_id, stream_key, uniform
from servowarp.sim.sim import Sim

# Where each term starts.
SPIN, GRAVITY, POSITION, VELOCITY, ACTION, COMMAND, ACTOR_SIZE = 0, 3, 6, 20, 34, 48, 61
LINEAR_VELOCITY, FOOT_HEIGHT, AIR_TIME, CONTACT, FORCE, CRITIC_SIZE = 61, 64, 66, 68, 70, 76

_LAG_PERIOD = 64  # control steps
_NOISE, _TILT, _LAG, _BIAS = (stream_id(name) for name in ("noise", "imu tilt", "imu lag", "encoder bias"))
Rotations: Any = wp.array(dtype=wp.quat)


@wp.struct
class SensorModel:
    noise: Floats1D  # ± of each value before the last action
    max_tilt: float
    imu_lag_share: float
    joint_velocity_lag: bool
    max_bias: float
    substeps: int
    tilt: Rotations
    bias: Floats
    last: Floats  # the true values of the previous control step


@kernel
def _read_state(
    chosen: Mask,
    sensors: SensorAddresses,
    slots: Slots,
    home: Floats1D,
    timestep: float,
    qpos: Reals,
    qvel: Reals,
    sensordata: Reals,
    in_contact: Flags,
    air_steps: Ints,
    action: Floats,
    commands: Floats,
    # Out:
    critic: Floats,
) -> None:
    world = wp.tid()
    if not chosen[world]:
        return
    rotation = trunk_rotation(qpos, world)
    gravity = projected_gravity(rotation)
    velocity = wp.quat_rotate_inv(rotation, vector_at(qvel, world, 0))
    for axis in range(3):
        critic[world, SPIN + axis] = float(qvel[world, 3 + axis])  # a free joint's is in the body's frame
        critic[world, GRAVITY + axis] = gravity[axis]
        critic[world, LINEAR_VELOCITY + axis] = velocity[axis]
    for joint in range(slots.shape[0]):
        critic[world, POSITION + joint] = joint_angle(qpos, world, slots[joint]) - home[joint]
        critic[world, VELOCITY + joint] = joint_speed(qvel, world, slots[joint])
        critic[world, ACTION + joint] = action[world, joint]
    for i in range(commands.shape[1]):
        critic[world, COMMAND + i] = commands[world, i]
    for foot in range(2):
        critic[world, FOOT_HEIGHT + foot] = float(sensordata[world, sensors.foot_position[foot] + 2])
        critic[world, AIR_TIME + foot] = float(air_steps[world, foot]) * timestep
        critic[world, CONTACT + foot] = wp.where(in_contact[world, foot], 1.0, 0.0)
        force = vector_at(sensordata, world, sensors.foot_force[foot])
        for axis in range(3):
            critic[world, FORCE + 3 * foot + axis] = wp.sign(force[axis]) * wp.log(1.0 + wp.abs(force[axis]))


@kernel
def _redraw(chosen: Mask, counters: Counters, model: SensorModel) -> None:
    world = wp.tid()
    if chosen[world]:
        key = stream_key(counters, world, _TILT, PER_WORLD)
        height, bearing = centred(key, 0), wp.pi * centred(key, 1)
        radius = wp.sqrt(1.0 - height * height)
        axis = wp.vec3(radius * wp.cos(bearing), radius * wp.sin(bearing), height)
        model.tilt[world] = wp.quat_from_axis_angle(axis, model.max_tilt * uniform(key, 2))
        key = stream_key(counters, world, _BIAS, PER_EPISODE)
        for joint in range(model.bias.shape[1]):
            model.bias[world, joint] = model.max_bias * centred(key, joint)


@kernel
def _measure(chosen: Mask, counters: Counters, model: SensorModel, critic: Floats, actor: Floats) -> None:
    world = wp.tid()
    if not chosen[world]:
        return
    age = counters.step[world] // model.substeps
    imu_is_late = uniform(stream_key(counters, world, _LAG, PER_EPISODE), age // _LAG_PERIOD) < model.imu_lag_share
    for i in range(actor.shape[1]):
        actor[world, i] = critic[world, i]
    for i in range(model.last.shape[1]):
        is_late = (i < POSITION and imu_is_late) or (i >= VELOCITY and model.joint_velocity_lag)
        if is_late and age > 0:
            actor[world, i] = model.last[world, i]
        model.last[world, i] = critic[world, i]
    spin = wp.quat_rotate_inv(model.tilt[world], vector_at(actor, world, SPIN))
    gravity = wp.quat_rotate_inv(model.tilt[world], vector_at(actor, world, GRAVITY))
    for axis in range(3):
        actor[world, SPIN + axis] = spin[axis]
        actor[world, GRAVITY + axis] = gravity[axis]
    for joint in range(model.bias.shape[1]):
        actor[world, POSITION + joint] = actor[world, POSITION + joint] + model.bias[world, joint]
    key = stream_key(counters, world, _NOISE, PER_STEP)
    for i in range(model.noise.shape[0]):
        actor[world, i] = actor[world, i] + model.noise[i] * centred(key, i)


class Observer:
    """The critic reads the true state. The actor gets its first 61 values with lag, tilt, bias and noise."""

    def __init__(self, noise: Noise, sim: Sim, buffers: Buffers, sensors: Any, commands: wp.array) -> None:
        worlds, device = sim.worlds, sim.device
        sizes = [noise.angular_velocity, noise.gravity, noise.joint_position, noise.joint_velocity]
        model: Any = SensorModel()
        model.noise = wp.array(np.repeat(sizes, [3, 3, JOINTS, JOINTS]), dtype=wp.float32, device=device)
        model.max_tilt, model.max_bias = noise.imu_tilt, noise.encoder_bias
        model.imu_lag_share, model.joint_velocity_lag = noise.imu_lag_share, noise.joint_velocity_lag
        model.substeps, model.bias = sim.substeps, buffers.target_bias
        model.tilt = wp.zeros(worlds, dtype=wp.quat, device=device)
        model.last = wp.zeros((worlds, ACTION), dtype=wp.float32, device=device)
        actor, critic = buffers.observations["actor"], buffers.observations["critic"]
        self._read_state = bind(
            _read_state,
            worlds,
            buffers.chosen,
            sensors,
            wp.array(sim.drive.addresses, dtype=Slot, device=device),
            wp.array(sim.home, dtype=wp.float32, device=device),
            sim.timestep,
            sim.qpos,
            sim.qvel,
            sim.data("sensordata"),
            sim.feet.in_contact,
            sim.feet.air_steps,
            buffers.action,
            commands,
            critic,
            device=device,
        )
        first = buffers.chosen, sim.drive.random.counters, model
        self._measure = bind(_measure, worlds, *first, critic, actor, device=device)
        self.redraw = bind(_redraw, worlds, *first, device=device)

    def observe(self) -> None:
        self._read_state()
        self._measure()


def mirrors() -> dict[str, Mirror]:
    """The reflection in the robot's own x-z plane. The legs' axes make every mirrored leg angle change sign."""
    joints = np.r_[9:14, 5:9, 0:5], np.r_[[-1] * 5, 1, 1, -1, -1, [-1] * 5]
    vector, spin, feet = ([0, 1, 2], [1, -1, 1]), ([0, 1, 2], [-1, 1, -1]), ([1, 0], [1, 1])
    twist, head = ([0, 1, 2], [1, -1, -1]), ([0, 1, 2, 3], [1, 1, -1, -1])
    forces = [3, 4, 5, 0, 1, 2], [1, -1, 1] * 2  # on a level floor the contact frame's second axis is the world's y
    actor = [spin, vector, joints, joints, joints, twist, head, vector, spin]
    groups = {"action": [joints], "actor": actor, "critic": [*actor, vector, feet, feet, feet, forces]}
    return {name: _joined(terms) for name, terms in groups.items()}


def _joined(terms: list[Any]) -> Mirror:
    source: list[int] = []
    for order, _ in terms:
        source += [len(source) + int(index) for index in order]
    return Mirror(np.array(source), np.concatenate([sign for _, sign in terms]).astype(np.float32))
