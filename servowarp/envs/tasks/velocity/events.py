"""What happens to the robot: its start pose, its commands, and pushes."""

from typing import Any

import numpy as np
import warp as wp

from servowarp.envs.schedule import value_at
from servowarp.envs.task import Buffers
from servowarp.envs.tasks.velocity.settings import VelocitySettings
from servowarp.runtime.kernels import Floats, Floats1D, Ints, Mask, Reals, Reals1D, bind, kernel
from servowarp.runtime.random import PER_EPISODE, PER_STEP, Counters, stream_id, stream_key, uniform
from servowarp.sim.sim import Sim

# Where each command starts in a row of `commands`.
HEAD, BODY, COMMANDS = 3, 7, 13
_TWIST_CLOCK, _HEAD_CLOCK, _BODY_CLOCK, _PUSH_CLOCK = range(4)
_START, _EVENTS = stream_id("start pose"), stream_id("events")


@wp.struct
class EventParameters:
    twist: wp.vec3
    is_fixed: bool
    ahead_share: float
    ahead_speed: float
    turning_share: float
    turning_rate: wp.vec2
    push: float
    waits: Ints  # (clocks, 2): the least and most control steps between events
    staged: Floats1D  # the standing share, then ± of each head and body command


@wp.func
def centred(key: int, index: int) -> float:
    """Uniform in ±1."""
    return 2.0 * uniform(key, index) - 1.0


@kernel
def _place(
    chosen: Mask, counters: Counters, keyframe: Reals1D, xy: float, yaw: float, lift: wp.vec2, qpos: Reals
) -> None:
    world = wp.tid()
    if chosen[world]:
        key = stream_key(counters, world, _START, PER_EPISODE)
        shift = wp.vec3(xy * centred(key, 0), xy * centred(key, 1), wp.lerp(lift[0], lift[1], uniform(key, 2)))
        upright = wp.quat(float(keyframe[4]), float(keyframe[5]), float(keyframe[6]), float(keyframe[3]))
        turned = wp.quat_from_axis_angle(wp.vec3(0.0, 0.0, 1.0), yaw * centred(key, 3)) * upright
        qpos[world, 3] = qpos.dtype(turned[3])
        for axis in range(3):
            qpos[world, axis] = keyframe[axis] + qpos.dtype(shift[axis])
            qpos[world, 4 + axis] = qpos.dtype(turned[axis])


@wp.func
def _draw_twist(parameters: EventParameters, key: int) -> wp.vec3:
    if parameters.is_fixed:
        return parameters.twist
    twist = wp.cw_mul(parameters.twist, wp.vec3(centred(key, 0), centred(key, 1), centred(key, 2)))
    if uniform(key, 3) < parameters.ahead_share:
        twist = wp.vec3(wp.max(wp.abs(twist[0]), parameters.ahead_speed), 0.0, 0.0)
    if uniform(key, 4) < parameters.turning_share:
        rate = wp.lerp(parameters.turning_rate[0], parameters.turning_rate[1], uniform(key, 5))
        twist = wp.vec3(0.0, 0.0, rate * wp.sign(centred(key, 6)))
    if uniform(key, 7) < parameters.staged[0]:
        twist = wp.vec3()
    return twist


@kernel
def _tick(
    chosen: Mask, counters: Counters, parameters: EventParameters, clocks: Ints, commands: Floats, qvel: Reals
) -> None:
    """At an episode's start every command is drawn, and the push clock starts without a push."""
    world = wp.tid()
    if not chosen[world]:
        return
    is_new = counters.step[world] == 0
    for clock in range(clocks.shape[1]):
        clocks[world, clock] = clocks[world, clock] - 1
        if is_new or clocks[world, clock] <= 0:
            key = stream_key(counters, world, _EVENTS + clock, PER_STEP)
            least, most = parameters.waits[clock, 0], parameters.waits[clock, 1]
            clocks[world, clock] = wp.min(least + int(uniform(key, COMMANDS) * float(most - least + 1)), most)
            if clock == _TWIST_CLOCK:
                twist = _draw_twist(parameters, key)
                for axis in range(3):
                    commands[world, axis] = twist[axis]
            elif clock == _HEAD_CLOCK or clock == _BODY_CLOCK:  # noqa: SIM109
                is_head = clock == _HEAD_CLOCK
                for i in range(wp.where(is_head, HEAD, BODY), wp.where(is_head, BODY, COMMANDS)):
                    commands[world, i] = parameters.staged[1 + i - HEAD] * centred(key, i)
            elif not is_new:
                for axis in range(2):
                    qvel[world, axis] = qvel[world, axis] + qvel.dtype(parameters.push * centred(key, axis))


class Events:
    def __init__(self, config: VelocitySettings, sim: Sim, buffers: Buffers) -> None:
        self._config, variation = config.commands, config.variation
        given, device = config.commands, sim.device
        seconds = [given.twist_seconds, given.pose_seconds, given.pose_seconds, variation.push_seconds]
        waits = np.clip(np.rint(np.array(seconds) / sim.control_dt), 1, 2**30)
        parameters: Any = EventParameters()
        parameters.twist, parameters.is_fixed = wp.vec3(*(given.fixed or given.twist)), given.fixed is not None
        parameters.ahead_share, parameters.ahead_speed = given.ahead_share, given.ahead_speed
        parameters.turning_share, parameters.turning_rate = given.turning_share, wp.vec2(*given.turning_rate)
        parameters.push, parameters.waits = variation.push, wp.array(waits, dtype=wp.int32, device=device)
        self._staged = parameters.staged = wp.zeros(1 + COMMANDS - HEAD, dtype=wp.float32, device=device)
        self._stage: list[float] = []
        self.commands = wp.zeros((sim.worlds, COMMANDS), dtype=wp.float32, device=device)
        """Twist (3), head (4) and body (6)."""
        clocks = wp.zeros((sim.worlds, len(seconds)), dtype=wp.int32, device=device)
        first = buffers.chosen, sim.drive.random.counters
        self.tick = bind(_tick, sim.worlds, *first, parameters, clocks, self.commands, sim.qvel, device=device)
        keyframe = wp.array(sim.start.qpos, dtype=sim.qpos.dtype, device=device)
        spread = variation.start_xy, variation.start_yaw, wp.vec2(*variation.start_height)
        self.place = bind(_place, sim.worlds, *first, keyframe, *spread, buffers.start_qpos, device=device)

    def follow_curriculum(self, step: float) -> None:
        given = self._config
        staged = given.standing_share, given.head_pitch, given.head_pitch, given.head_yaw, given.head_roll
        stage = [value_at(setting, step) for setting in staged] + [given.body_shift] * 3 + [given.body_turn] * 3
        if stage != self._stage:
            self._stage = stage
            self._staged.assign(np.array(stage, dtype=np.float32))
