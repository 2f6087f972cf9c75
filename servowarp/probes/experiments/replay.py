"""The `replay` probe: a real robot's targets under each actuator, against the positions that it measured."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator

from servowarp import statistics
from servowarp.errors import ServowarpError
from servowarp.logs import Log, LogOptions, read_logs
from servowarp.logs.options import ColumnOptions
from servowarp.probes.base import Probe
from servowarp.progress import Progress, portion
from servowarp.sim.config import SimConfig
from servowarp.sim.scene import Scene
from servowarp.sim.sim import Sim

DEFAULT_WORLDS = 8  # logs are long, and only drawn settings make worlds differ
MAX_VALUES = 100_000_000  # samples x worlds x joints
_PLOT_POINTS = 1000
_RANGE_SLACK = 0.1  # rad that a real joint may read past the model's limit


class Replay(Probe, ColumnOptions):
    name: ClassVar[str] = "replay"

    log: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
    """The CSV file."""

    def run(self, setups: Mapping[str, SimConfig], progress: Progress) -> dict[str, Any]:
        sims = {
            label: Sim(config.replace(substeps=1, feet=None), Scene.of(config).hang) for label, config in setups.items()
        }
        first = next(iter(sims.values()))
        shared = [name for name in first.joint_names if all(name in sim.joint_names for sim in sims.values())]
        runs, skipped = self._read(first, shared)
        if sum(run.position.size for run in runs) * first.worlds > MAX_VALUES:
            raise ServowarpError(f"this log is too long for {first.worlds} worlds; use fewer")
        remarks = [remark for run in runs for remark in run.remarks]
        remarks += [f"{name} was skipped: {reason}" for name, reason in skipped.items()]
        described = {
            "sha256": hashlib.sha256(self.log.read_bytes()).hexdigest(),
            "runs": len(runs),
            "samples": sum(len(run.time) for run in runs),
            "duration_s": sum(run.time[-1] for run in runs),
            "masked": dict(sum((Counter(run.masked) for run in runs), Counter())),
            "remarks": list(dict.fromkeys(remarks)) + _doubts(first, runs),
        }
        return {
            label: _score(sim, runs, portion(progress, label, index, len(sims))) | {"log": described}
            for index, (label, sim) in enumerate(sims.items())
        }

    def _read(self, sim: Sim, joints: Sequence[str]) -> tuple[list[Log], dict[str, str]]:
        if self.log.is_dir():
            raise ServowarpError(f"{self.log}: a folder; name one log file in it")
        options = LogOptions(**self.model_dump(include=set(ColumnOptions.model_fields)))
        runs, skipped = read_logs([self.log], options, joints=joints)
        if other := next((run for run in runs if run.joints != runs[0].joints), None):
            raise ServowarpError(
                f"{other.name} holds other joints than {runs[0].name}; replay them from separate files"
            )
        ranges = np.array([_range(sim, joint) for joint in runs[0].joints])
        return [run.turned_into(ranges) for run in runs], skipped


def play(sim: Sim, log: Log, progress: Progress) -> np.ndarray:
    """(samples, worlds, logged joints): the simulated positions at the log's times, from its first pose at rest."""
    columns = [sim.joint_names.index(joint) for joint in log.joints]
    start = sim.start.qpos.copy()
    start[sim.drive.addresses["qpos"][columns]] = log.position[0]
    sim.reset(qpos=start)

    clock = log.time / sim.control_dt
    steps = int(np.ceil(clock[-1]))
    if log.between_targets == "hold":  # a command midway between two steps goes to the even one, as released
        log = replace(log, time=np.round(clock) * sim.control_dt)
    commanded, switches = log.commands(sim.control_dt)
    reached = np.searchsorted(clock, np.arange(steps + 1), side="right")
    targets, enabled = sim.home.copy(), np.ones(len(sim.home), dtype=bool)
    positions = np.empty((len(clock), sim.worlds, len(columns)))
    positions[0] = before = sim.joint_positions()[:, columns]
    for step in range(steps):
        targets[columns] = commanded[step]
        if (enabled[columns] != switches[step]).any():
            enabled[columns] = switches[step]
            sim.set_torque(enabled)
        sim.step(targets)
        after = sim.joint_positions()[:, columns]
        for sample in range(reached[step], reached[step + 1]):
            positions[sample] = before + (clock[sample] - step) * (after - before)
        before = after
        if step % 100 == 0:
            progress("", step / steps)
    return positions


def _score(sim: Sim, runs: Sequence[Log], progress: Progress) -> dict[str, Any]:
    """The errors over the samples of all runs, which the plots show end to end."""
    played = []
    diverged, overflowed = np.zeros((2, sim.worlds), dtype=bool)
    for index, run in enumerate(runs):
        played.append(play(sim, run, portion(progress, "", index, len(runs))))
        health = sim.health()
        diverged, overflowed = diverged | health.diverged, overflowed | health.overflowed
    positions = np.concatenate(played)[:, ~(diverged | overflowed)]
    starts = np.cumsum([0, *(run.time[-1] + run.time[1] for run in runs[:-1])])
    time = np.concatenate([start + run.time for start, run in zip(starts, runs, strict=True)])
    readings, targets = np.concatenate([run.position for run in runs]), np.concatenate([run.target for run in runs])
    shown = _plotted_rows(readings)
    joints, errors = {}, []
    for column, joint in enumerate(runs[0].joints):
        measured, target = readings[:, column], targets[:, column]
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
                "target_rad": target[shown].round(5),
                "measured_rad": measured[shown].round(5),
                "simulated_rad": statistics.band(positions[shown, :, column]),
            }
        )
    return statistics.mean("mae_rad", np.mean(errors, axis=0)) | {
        "diverged": int(diverged.sum()),
        "overflowed": int(overflowed.sum()),
        "time_s": time[shown].round(5),
        "joints": joints,
    }


def _plotted_rows(readings: np.ndarray) -> np.ndarray:
    """Evenly spread. Where targets have rows of their own, a stride could miss every reading, so those rows go."""
    rows = np.flatnonzero(np.isfinite(readings).any(axis=1))
    if np.median(np.diff(rows)) == 1:
        rows = np.arange(len(readings))
    return rows[:: -(-len(rows) // _PLOT_POINTS)]


def _range(sim: Sim, name: str) -> tuple[float, float]:
    joint = sim.model.joint(name)
    return tuple(joint.range) if joint.limited[0] else (-np.inf, np.inf)


def _doubts(sim: Sim, runs: Sequence[Log]) -> list[str]:
    """Signs that the log and the model disagree in ways that no actuator can mend."""
    doubts = []
    if absent := [name for name in sim.joint_names if name not in runs[0].joints]:
        doubts.append(f"not in the log, and so held in the start pose: {', '.join(absent)}")
    if any(run.kp or run.velocity_gain or run.supply for run in runs):
        doubts.append("the log's own gains and supply are not applied: each actuator runs as it is configured")
    for name, measured in zip(runs[0].joints, np.concatenate([run.position for run in runs]).T, strict=True):
        (low, high), least, most = _range(sim, name), np.nanmin(measured), np.nanmax(measured)
        if least < low - _RANGE_SLACK or most > high + _RANGE_SLACK:
            doubts.append(
                f"{name} was measured from {least:.2f} to {most:.2f} rad, past the model's range "
                f"of {low:.2f} to {high:.2f}; check the log's unit, zero and sign"
            )
    return doubts
