"""The bench: one kernel rolls out candidates × logs, stepping as MuJoCo steps a servo on a pendulum."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import warp as wp

from servowarp.actuators.mjcf.friction_row import IMPEDANCE
from servowarp.actuators.pipeline import whole_steps
from servowarp.errors import ServowarpError
from servowarp.law.step import (
    SCALAR,
    coefficients_type,
    drive_motor,
    dry_friction,
    limit_rate,
    pack_servos,
    stribeck,
)
from servowarp.logs import Log
from servowarp.runtime.kernels import Floats, Floats1D, Ints1D, kernel, records
from servowarp.runtime.threads import Split, cores, shares
from servowarp.servos.servo import Servo

MAX_SPEED = 200.0  # rad/s; keeps a wild candidate finite
MAX_STEPS = 20_000_000
STEPS_PER_THREAD = 20_000  # less than this is not worth waking a thread for


@wp.struct
class Run:
    """One log: its rig, and where its steps and samples lie in the shared arrays."""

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
    step: int
    fraction: float  # how far into that step it was taken
    position: float
    weight: float  # s that it stands for


Candidates: Any = wp.array(dtype=coefficients_type(wp.float32))
Runs: Any = wp.array(dtype=Run)
Samples: Any = wp.array(dtype=Sample)
Pairs: Any = wp.array(dtype=wp.vec2)


@kernel
def roll_out(
    first_task: int,
    servos: Candidates,
    offsets_and_lags: Pairs,  # the rig's zero in rad, and the delay in steps
    chosen: Ints1D,  # which logs to run
    runs: Runs,
    targets: Floats1D,
    enabled: Floats1D,
    samples: Samples,
    dt: float,
    errors: Floats,  # out: (candidates, chosen logs), the integral of |error| over time
    residuals: Floats,  # out: (candidates, samples), unless it is empty
) -> None:
    task = first_task + wp.tid()
    candidate = task % servos.shape[0]  # neighbours share a log, and so its length and its memory
    log = task // servos.shape[0]
    servo = servos[candidate]
    run = runs[chosen[log]]
    offset = offsets_and_lags[candidate][0]
    lag = int(offsets_and_lags[candidate][1])
    # The search needs a delay that varies smoothly; a finished fit has whole steps, as Sim does.
    blend = offsets_and_lags[candidate][1] - float(lag)
    inertia = run.inertia + servo.armature
    response = dt / (inertia + dt * servo.friction_viscous)  # viscous friction is implicit
    force_range = run.voltage * servo.kt / servo.R  # as Sim gives the joint's motor

    position = run.start_position
    velocity = run.start_velocity
    goal = run.start_position
    older = run.start_position
    motor = float(0.0)
    gravity = float(0.0)
    error = float(0.0)
    step = int(0)
    for index in range(run.first_sample, run.end_sample):
        sample = samples[index]
        while step <= sample.step:
            newer = run.start_position
            if step >= lag:
                newer = targets[run.first_step + step - lag]
            goal = limit_rate(servo, goal, wp.lerp(newer, older, blend), dt)
            older = newer

            stillness = stribeck(servo, velocity, SCALAR)
            budget = dry_friction(servo, motor, gravity, stillness)  # from the last step's torques
            powered = enabled[run.first_step + step] > 0.5
            motor, _duty, _current, _saturated = drive_motor(
                servo, run.kp, goal - position, velocity, run.voltage, powered
            )
            motor = wp.clamp(motor, -force_range, force_range)
            gravity = -run.load * wp.sin(position + offset)
            torque = motor + gravity - servo.friction_viscous * velocity
            friction = wp.clamp(-IMPEDANCE * (torque + inertia / dt * velocity), -budget, budget)
            velocity = wp.clamp(velocity + response * (torque + friction), -MAX_SPEED, MAX_SPEED)
            position += dt * velocity
            step += 1

        residual = position - (1.0 - sample.fraction) * dt * velocity - sample.position
        error += sample.weight * wp.abs(residual)
        if residuals.shape[0] > 0:
            residuals[candidate, index] = residual
    errors[candidate, log] = error


def commands(log: Log, timestep: float) -> tuple[np.ndarray, np.ndarray]:
    """The target and the torque switch at each physics step."""
    grid = np.arange(int(log.time[-1] / timestep) + 1) * timestep
    return np.interp(grid, log.time, log.target), np.interp(grid, log.time, log.enabled) > 0.5


def start_velocity(log: Log) -> float:
    """rad/s, from the first samples. What encoder noise could explain counts as rest."""
    known = np.flatnonzero(np.isfinite(log.position))
    first = known[: max(5, np.searchsorted(log.time[known], 0.08))]
    speed = np.polynomial.polynomial.polyfit(log.time[first], log.position[first], 3)[1]
    return float(speed) if abs(speed) > 1.0 else 0.0


class Bench:
    """Logs on a device, ready to try servos on. Errors are weighted by time, so logging rates do not count."""

    def __init__(self, logs: Sequence[Log], timestep: float, device: Any = "cpu") -> None:
        self.logs, self.timestep, self.device = list(logs), timestep, wp.get_device(device)
        if sum(log.time[-1] for log in logs) / timestep > MAX_STEPS:
            raise ServowarpError(f"the logs span over {MAX_STEPS:,} steps; use fewer, or a longer --timestep")
        targets, enabled = zip(*(commands(log, timestep) for log in logs), strict=True)
        samples = [self._samples(log) for log in logs]
        self.edges = np.cumsum([0, *map(len, samples)])
        """Log i has the residuals from `edges[i]` to `edges[i + 1]`."""
        self.weights = np.concatenate([part["weight"] for part in samples])
        self.durations = np.array([part["weight"].sum(dtype=float) for part in samples])

        runs = records(Run, len(logs))
        for name in ("load", "inertia", "kp", "voltage"):
            runs[name] = [getattr(log.rig, name) for log in logs]
        runs["start_position"] = [log.position[0] for log in logs]
        runs["start_velocity"] = [start_velocity(log) for log in logs]
        runs["first_step"] = np.cumsum([0, *map(len, targets)])[:-1]
        runs["first_sample"], runs["end_sample"] = self.edges[:-1], self.edges[1:]
        self._steps = sum(map(len, targets))
        self._runs = wp.array(runs, dtype=Run, device=self.device)
        self._shared = [
            wp.array(np.concatenate(parts), dtype=dtype, device=self.device)
            for parts, dtype in ((targets, float), (enabled, float), (samples, Sample))
        ]
        wp.load_module(roll_out.module, device=self.device)  # threads must not race to compile

    def _samples(self, log: Log) -> np.ndarray:
        known = np.isfinite(log.position)
        spacing = np.gradient(log.time)
        samples = records(Sample, known.sum())
        samples["fraction"], samples["step"] = np.modf(log.time[known] / self.timestep)
        samples["position"] = log.position[known]
        samples["weight"] = np.minimum(spacing, 3 * np.median(spacing))[known]
        return samples

    def errors(self, servos: Sequence[Servo], counts: np.ndarray | None = None) -> np.ndarray:
        """Each servo's mean absolute error in rad, with log i counted `counts[i]` times."""
        counts = np.ones(len(self.logs)) if counts is None else counts
        integrals, _ = self._launch(servos, counts > 0, keep_residuals=False)
        return (integrals * counts[counts > 0]).sum(axis=1) / (self.durations @ counts)

    def residuals(self, servos: Sequence[Servo], counts: np.ndarray | None = None) -> np.ndarray:
        """Simulated minus measured position, (servos, samples). Logs with a count of 0 are left at 0."""
        chosen = np.ones(len(self.logs), dtype=bool) if counts is None else counts > 0
        return self._launch(servos, chosen, keep_residuals=True)[1]

    def _launch(self, servos: Sequence[Servo], chosen: np.ndarray, keep_residuals: bool) -> tuple[Any, Any]:
        device, count = self.device, int(chosen.sum())
        extras = [(servo.q_offset, servo.command_delay / self.timestep) for servo in servos]
        errors = wp.empty((len(servos), count), dtype=float, device=device)
        residuals = wp.zeros((len(servos) * keep_residuals, len(self.weights)), dtype=float, device=device)
        arguments = [
            pack_servos([servo.coefficients() for servo in servos], wp.float32, device),
            wp.array(np.array(extras, dtype=np.float32), dtype=wp.vec2, device=device),
            wp.array(np.flatnonzero(chosen), dtype=wp.int32, device=device),
            self._runs,
            *self._shared,
            self.timestep,
            errors,
            residuals,
        ]

        def launch(first: int, end: int) -> None:
            wp.launch(roll_out, dim=int(end - first), inputs=[int(first), *arguments], device=device)

        worth = int(len(servos) * self._steps * chosen.mean() / STEPS_PER_THREAD)
        threads = max(1, min(worth, cores(), errors.size)) if device.is_cpu else 1
        Split([partial(launch, *share) for share in shares(errors.size, threads)])()
        return errors.numpy(), residuals.numpy() if keep_residuals else None


def as_simulated(servo: Servo, timestep: float) -> Servo:
    """The servo with its delay in whole steps, as Sim applies it."""
    delay = round(whole_steps(servo.command_delay, timestep) * timestep, 9)
    return servo.model_copy(update={"command_delay": delay})
