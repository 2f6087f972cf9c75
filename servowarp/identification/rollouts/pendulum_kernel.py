"""The kernel that steps a servo on a pendulum as MuJoCo does. Candidates lie side by side, in SIMD lanes."""

from functools import cache
from typing import Any

import warp as wp

from servowarp.actuators.mjcf.friction_row import IMPEDANCE
from servowarp.law import step as law
from servowarp.law.types import STATE, Parameters, State
from servowarp.runtime import tables
from servowarp.runtime.elementary import sine
from servowarp.runtime.kernels import Floats, Floats1D, Ints, Mask, Reals3D, Struct, clip, func, kernel_in, non_negative
from servowarp.runtime.simd import LANES, Span, vectorised
from servowarp.servos.parameters import OFF

MAX_SPEED = 200.0  # rad/s; keeps a wild candidate finite


@wp.struct
class Episode:
    """One log: its load and settings, and where its steps and samples lie in the shared arrays."""

    load: float
    inertia: float
    kp: float
    voltage: float
    start_position: float
    start_velocity: float
    first_step: int
    first_sample: int
    end_sample: int


@wp.struct
class Sample:
    index: int
    step: int
    fraction: float  # how far into that step it was taken
    position: float
    weight: float  # s that it stands for


@wp.struct
class Command:
    """What all candidates share in one physics step."""

    step: int  # in the shared arrays
    earliest: int  # the place before the log's first step, which holds its start position
    enabled: bool
    load: float
    inertia: float
    kp: float
    voltage: float


Episodes: Any = wp.array(dtype=Episode)
Samples: Any = wp.array(dtype=Sample)


class PendulumArrays(Struct):
    # The logs:
    episodes: Episodes
    targets: Floats1D
    enabled: Mask
    samples: Samples
    dt: float
    # The candidates, as a table of one row:
    parameters: Reals3D
    lanes_each: int  # for one thread: all on a CPU, and one on a GPU
    # State, (logs, candidates):
    state: Reals3D
    position: Floats
    velocity: Floats
    gravity: Floats
    older_target: Floats
    next_target: Ints  # its place in `targets`. Working that out a step ahead keeps it in SIMD
    # Out:
    errors: Floats  # (logs, candidates), the integral of |residual| over time
    residuals: Floats  # (samples, candidates), unless it is empty


@func
def _residual(on: PendulumArrays, log: int, lane: int, sample: Sample) -> float:
    return on.position[log, lane] - (1.0 - sample.fraction) * on.dt * on.velocity[log, lane] - sample.position


@func
def _add_error(on: PendulumArrays, log: int, lane: int, column: int, sample: Sample) -> None:
    on.errors[log, lane] = on.errors[log, lane] + sample.weight * wp.abs(_residual(on, log, lane, sample))


@func
def _keep_residual(on: PendulumArrays, log: int, lane: int, column: int, sample: Sample) -> None:
    on.residuals[non_negative(sample.index), lane] = _residual(on, log, lane, sample)


@cache
def rollout_kernel(fields: tuple[str, ...]) -> wp.Kernel:
    """For a table of these parameters. The terms that it lacks are compiled out."""
    read_parameters = tables.reader(Parameters, wp.float32, fields, OFF | {"firmware_kp": 0.0})
    read_state, write_state = tables.reader(State, wp.float32, STATE), tables.writer(State, wp.float32, STATE)

    @func
    def start_pendulum(on: PendulumArrays, log: int, lane: int, episode: Episode) -> None:
        write_state(on.state, log, lane, law.start(read_state(on.state, log, lane), episode.start_position))
        on.position[log, lane] = episode.start_position
        on.velocity[log, lane] = episode.start_velocity
        on.older_target[log, lane] = episode.start_position
        lag = int(read_parameters(on.parameters, 0, lane).command_delay * (1.0 / on.dt))
        on.next_target[log, lane] = episode.first_step - wp.min(lag, 1)
        on.gravity[log, lane] = 0.0
        on.errors[log, lane] = 0.0

    @func
    def step_pendulum(on: PendulumArrays, log: int, lane: int, column: int, command: Command) -> None:
        servo = read_parameters(on.parameters, 0, lane)
        servo.firmware_kp = command.kp
        servo.torque_limit = command.voltage * servo.kt / servo.R  # as Sim gives the joint's motor
        dt = on.dt
        position = on.position[log, lane]
        velocity = on.velocity[log, lane]

        # The search needs a delay that varies smoothly; a finished fit has whole steps, as Sim does.
        delay = servo.command_delay * (1.0 / dt)
        lag = int(delay)
        newer = on.targets[non_negative(on.next_target[log, lane])]
        target = wp.lerp(newer, on.older_target[log, lane], delay - float(lag))

        previous, last_gravity = read_state(on.state, log, lane), on.gravity[log, lane]
        state, motor, _duty, _current, budget, _saturated = law.step(
            servo, previous, target, position, velocity, last_gravity, command.voltage, command.enabled, dt
        )

        inertia = command.inertia + servo.armature
        response = dt / (inertia + dt * servo.friction_viscous)  # viscous friction is implicit
        gravity = -command.load * sine(position + servo.q_offset)
        torque = motor + gravity - servo.friction_viscous * velocity
        friction = clip(-IMPEDANCE * (torque + inertia * (1.0 / dt) * velocity), -budget, budget)
        velocity = clip(velocity + response * (torque + friction), -MAX_SPEED, MAX_SPEED)

        write_state(on.state, log, lane, state)
        on.position[log, lane] = position + dt * velocity
        on.velocity[log, lane] = velocity
        on.gravity[log, lane] = gravity
        on.older_target[log, lane] = newer
        on.next_target[log, lane] = wp.max(command.step + 1 - lag, command.earliest)

    step_pendulums = vectorised(PendulumArrays, step_pendulum, LANES, padded=True)
    add_errors = vectorised(PendulumArrays, _add_error, LANES, padded=True)
    keep_residuals = vectorised(PendulumArrays, _keep_residual, LANES, padded=True)

    @kernel_in(wp.float32)
    def roll_out(first_log: int, on: PendulumArrays) -> None:
        task, part = wp.tid()
        log, first = non_negative(first_log + task), part * on.lanes_each
        lanes = Span(first, first, on.lanes_each)  # type: ignore[call-arg]
        episode = on.episodes[log]
        for lane in range(first, first + on.lanes_each):
            start_pendulum(on, log, lane, episode)

        earliest = episode.first_step - 1
        step = earliest + 1
        for index in range(episode.first_sample, episode.end_sample):
            sample = on.samples[index]
            while step <= episode.first_step + sample.step:
                command = Command(  # type: ignore[call-arg]
                    step, earliest, on.enabled[step], episode.load, episode.inertia, episode.kp, episode.voltage
                )
                step_pendulums(on, log, lanes, command)
                step += 1
            add_errors(on, log, lanes, sample)
            if on.residuals.shape[1] > 0:
                keep_residuals(on, log, lanes, sample)

    return roll_out
