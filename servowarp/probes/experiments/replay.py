"""The `replay` probe: a real robot's targets under each actuator, against the positions that it measured."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator

from servowarp import statistics
from servowarp.errors import ServowarpError
from servowarp.logs.replay_log import Reading, RobotLog, read_robot_log
from servowarp.probes.base import Probe
from servowarp.progress import Progress, portion
from servowarp.sim.config import SimConfig
from servowarp.sim.scene import Scene
from servowarp.sim.sim import Sim

DEFAULT_WORLDS = 8  # logs are long, and only drawn settings make worlds differ
MAX_VALUES = 100_000_000  # samples x worlds x joints
_PLOT_POINTS = 1000
_RANGE_SLACK = 0.1  # rad that a real joint may read past the model's limit


class Replay(Probe, Reading):
    name: ClassVar[str] = "replay"

    log: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
    """The CSV file."""

    def run(self, setups: Mapping[str, SimConfig], progress: Progress) -> dict[str, Any]:
        sims = {
            label: Sim(config.replace(substeps=1, feet=None), Scene.of(config).hang) for label, config in setups.items()
        }
        first = next(iter(sims.values()))
        shared = [name for name in first.joint_names if all(name in sim.joint_names for sim in sims.values())]
        log = read_robot_log(self.log, shared, self)
        if log.position.size * first.worlds > MAX_VALUES:
            raise ServowarpError(f"this log is too long for {first.worlds} worlds; use fewer")
        described = {
            "sha256": hashlib.sha256(self.log.read_bytes()).hexdigest(),
            "samples": len(log.time),
            "duration_s": log.time[-1],
            "masked": log.masked,
            "remarks": log.remarks + _doubts(first, log),
        }
        return {
            label: _score(sim, log, play(sim, log, portion(progress, label, index, len(sims)))) | {"log": described}
            for index, (label, sim) in enumerate(sims.items())
        }


def play(sim: Sim, log: RobotLog, progress: Progress) -> np.ndarray:
    """(samples, worlds, logged joints): the simulated positions at the log's times, from its first pose at rest."""
    columns = [sim.joint_names.index(joint) for joint in log.joints]
    start = sim.start.qpos.copy()
    start[sim.drive.addresses["qpos"][columns]] = [values[np.isfinite(values)][0] for values in log.position.T]
    sim.reset(qpos=start)

    clock = log.time / sim.control_dt
    steps = int(np.ceil(clock[-1]))
    commands = np.searchsorted(np.round(clock), np.arange(steps), side="right") - 1  # each from its nearest step on
    reached = np.searchsorted(clock, np.arange(steps + 1), side="right")
    targets, enabled = sim.home.copy(), np.ones(len(sim.home), dtype=bool)
    positions = np.empty((len(clock), sim.worlds, len(columns)))
    positions[0] = before = sim.joint_positions()[:, columns]
    for step, row in enumerate(commands):
        targets[columns] = log.target[row]
        if (enabled[columns] != log.enabled[row]).any():
            enabled[columns] = log.enabled[row]
            sim.set_torque(enabled)
        sim.step(targets)
        after = sim.joint_positions()[:, columns]
        for sample in range(reached[step], reached[step + 1]):
            positions[sample] = before + (clock[sample] - step) * (after - before)
        before = after
        if step % 100 == 0:
            progress("", step / steps)
    return positions


def _score(sim: Sim, log: RobotLog, positions: np.ndarray) -> dict[str, Any]:
    health = sim.health()
    positions = positions[:, ~(health.diverged | health.overflowed)]
    every = -(-len(log.time) // _PLOT_POINTS)
    joints, errors = {}, []
    for column, joint in enumerate(log.joints):
        measured, target = log.position[:, column], log.target[:, column]
        scored = np.isfinite(measured)
        error = positions[scored, :, column] - measured[scored, None]
        errors.append(np.abs(error).mean(axis=0))
        joints[joint] = (
            statistics.mean("mae_rad", errors[-1])
            | statistics.mean("rms_rad", np.sqrt((error**2).mean(axis=0)))
            | statistics.mean("max_rad", np.abs(error).max(axis=0))
            | statistics.mean("bias_rad", error.mean(axis=0))
            | {
                "target_mae_rad": np.abs(target - measured)[scored].mean(),
                "target_rad": target[::every].round(5),
                "measured_rad": measured[::every].round(5),
                "simulated_rad": statistics.band(positions[::every, :, column]),
            }
        )
    return statistics.mean("mae_rad", np.mean(errors, axis=0)) | {
        "diverged": int(health.diverged.sum()),
        "overflowed": int(health.overflowed.sum()),
        "time_s": log.time[::every].round(5),
        "joints": joints,
    }


def _doubts(sim: Sim, log: RobotLog) -> list[str]:
    """Signs that the log and the model count their angles differently, which no actuator can mend."""
    doubts = []
    if absent := [name for name in sim.joint_names if name not in log.joints]:
        doubts.append(f"not in the log, and so held in the start pose: {', '.join(absent)}")
    for name, target, measured in zip(log.joints, log.target.T, log.position.T, strict=True):
        joint, known = sim.model.joint(name), np.isfinite(measured)
        target, measured = target[known], measured[known]
        low, high = joint.range if joint.limited[0] else (-np.inf, np.inf)
        if measured.min() < low - _RANGE_SLACK or measured.max() > high + _RANGE_SLACK:
            doubts.append(
                f"{name} was measured from {measured.min():.2f} to {measured.max():.2f} rad, past the model's range "
                f"of {low:.2f} to {high:.2f}; check the log's unit, zero and sign"
            )
        if min(target.std(), measured.std()) > 0.01 and np.corrcoef(target, measured)[0, 1] < -0.7:
            doubts.append(f"{name} moves against its target; check the sign of its columns")
    return doubts
