"""The bench's rollout: every candidate servo drives every log's pendulum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import warp as wp

from servowarp.errors import ServowarpError
from servowarp.identification.rollouts.base import Candidates, Rollout
from servowarp.identification.rollouts.pendulum_kernel import Episode, PendulumArrays, Sample, rollout_kernel
from servowarp.law.types import STATE
from servowarp.logs import Log, Pendulum
from servowarp.runtime import simd
from servowarp.runtime.kernels import bind_rows, records
from servowarp.runtime.tables import Table
from servowarp.runtime.threads import Launch
from servowarp.servos.parameters import names_of, terms_in_use

MAX_STEPS = 20_000_000
STEPS_PER_THREAD = 3000  # of 16 candidates: less is not worth waking a thread for


def pendulum_of(log: Log) -> Pendulum:
    if log.pendulum is None:
        raise ServowarpError(f"{log.name}: not a bench log; it names no mass and length")
    return log.pendulum


def start_velocity(log: Log) -> float:
    """rad/s, from the first samples. What encoder noise could explain counts as rest."""
    known = np.flatnonzero(np.isfinite(log.position[:, 0]))
    first = known[: max(5, np.searchsorted(log.time[known], 0.08))]
    speed = np.polynomial.polynomial.polyfit(log.time[first], log.position[first, 0], 3)[1]
    return float(speed) if abs(speed) > 1.0 else 0.0


@dataclass(frozen=True)
class _Track:
    """One log on the grid of physics steps. Its commands begin one step early, with the start position."""

    log: Log
    episode: np.ndarray
    targets: np.ndarray
    enabled: np.ndarray
    samples: np.ndarray

    @classmethod
    def of(cls, log: Log, timestep: float) -> Self:
        position, pendulum = log.position[:, 0], pendulum_of(log)
        episode = records(Episode, 1)
        episode["load"], episode["inertia"] = pendulum.load, pendulum.inertia
        episode["kp"], episode["voltage"] = log.kp, log.supply
        episode["start_position"], episode["start_velocity"] = position[0], start_velocity(log)

        known, spacing = np.isfinite(position), np.gradient(log.time)
        samples = records(Sample, known.sum())
        samples["fraction"], samples["step"] = np.modf(log.time[known] / timestep)
        samples["position"] = position[known]
        samples["weight"] = np.minimum(spacing, 3 * np.median(spacing))[known]
        targets, enabled = log.commands(timestep)
        return cls(log, episode, np.append(position[0], targets), np.append(False, enabled), samples)


@dataclass(frozen=True)
class _Batch:
    """A launch that is packed for some number of candidates, and its arrays."""

    key: tuple[int, int, tuple[str, ...]]
    parameters: Table
    errors: wp.array
    residuals: wp.array
    launch: Launch


class PendulumRollout(Rollout):
    lanes = simd.LANES

    def __init__(self, logs: Sequence[Log], timestep: float, device: Any = "cpu") -> None:
        if sum(log.time[-1] for log in logs) / timestep > MAX_STEPS:
            raise ServowarpError(f"the logs span over {MAX_STEPS:,} steps; use fewer, or a longer --timestep")
        self._load([_Track.of(log, timestep) for log in logs], timestep, wp.get_device(device))

    def _load(self, tracks: Sequence[_Track], timestep: float, device: Any) -> None:
        super().__init__([track.log for track in tracks], timestep, [track.samples["weight"] for track in tracks])
        self._tracks, self.device = tracks, device
        self._steps = np.array([len(track.targets) for track in tracks])
        episodes, targets, enabled, samples = (
            np.concatenate([getattr(track, name) for track in tracks])
            for name in ("episode", "targets", "enabled", "samples")
        )
        episodes["first_step"] = np.cumsum(self._steps) - self._steps + 1
        episodes["first_sample"], episodes["end_sample"] = self.edges[:-1], self.edges[1:]
        samples["index"] = np.arange(len(samples))
        self._shared = {
            "episodes": wp.array(episodes, dtype=Episode, device=device),
            "targets": wp.array(targets, dtype=wp.float32, device=device),
            "enabled": wp.array(enabled, dtype=wp.bool, device=device),
            "samples": wp.array(samples, dtype=Sample, device=device),
        }
        self._batches: dict[bool, _Batch] = {}  # the last one that kept residuals, and the last that did not

    def select(self, indices: Sequence[int] | np.ndarray) -> Self:
        chosen = object.__new__(type(self))
        chosen._load([self._tracks[index] for index in indices], self.timestep, self.device)
        return chosen

    def residuals(self, candidates: Candidates) -> np.ndarray:
        return self._run(candidates, keep_residuals=True).residuals.numpy()[:, : len(candidates["kt"])]

    def log_errors(self, candidates: Candidates) -> np.ndarray:
        integrals = self._run(candidates, keep_residuals=False).errors.numpy()
        return integrals.T[: len(candidates["kt"])] / self.durations

    def _run(self, candidates: Candidates, keep_residuals: bool) -> _Batch:
        count = len(candidates["kt"])
        lanes = simd.padded_length(count, self.device)
        terms = terms_in_use(candidates) - {"settings"} | {"rig", "delay"}
        key = lanes, lanes * keep_residuals, names_of(terms)
        if keep_residuals not in self._batches or self._batches[keep_residuals].key != key:
            self._batches[keep_residuals] = self._pack(*key)
        batch = self._batches[keep_residuals]
        spread = np.minimum(np.arange(lanes), count - 1)  # spare lanes repeat the last candidate
        batch.parameters.fill({name: candidates[name][spread] for name in batch.parameters.fields})
        batch.launch()
        return batch

    def _pack(self, lanes: int, kept: int, fields: tuple[str, ...]) -> _Batch:
        device, shape = self.device, (len(self.logs), lanes)
        parameters = Table(fields, (1, lanes), wp.float32, device)
        names = "position", "velocity", "gravity", "older_target", "errors"
        own = {name: wp.empty(shape, dtype=wp.float32, device=device) for name in names}
        own["next_target"] = wp.empty(shape, dtype=wp.int32, device=device)
        own["residuals"] = wp.empty((len(self.weights), kept), dtype=wp.float32, device=device)
        lanes_each = 1 if simd.thread_per_item(device) else lanes
        arrays = PendulumArrays.pack(
            wp.float32,
            device,
            **self._shared,
            **own,
            dt=self.timestep,
            parameters=parameters.array,
            lanes_each=lanes_each,
            state=Table(STATE, shape, wp.float32, device).array,
        )
        work = self._steps * max(1, lanes // simd.LANES) / STEPS_PER_THREAD
        launch = bind_rows(rollout_kernel(fields), work, lanes // lanes_each, arrays, device=device)
        return _Batch((lanes, kept, fields), parameters, own["errors"], own["residuals"], launch)
