"""Rollouts in which each joint moves on its own, under a load that is known beforehand."""

import copy
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import warp as wp

from servowarp.errors import ServowarpError
from servowarp.identification.rollouts.base import Candidates, Rollout
from servowarp.identification.rollouts.one_dof_kernel import OneDofArrays, Sample, Track, rollout_kernel
from servowarp.law.types import state_of
from servowarp.logs import Log
from servowarp.runtime import simd
from servowarp.runtime.kernels import bind_rows, records
from servowarp.runtime.tables import Table
from servowarp.runtime.threads import Launch
from servowarp.servos.parameters import BEYOND_BAM, CORE_TERMS, PARAMETERS, names_of, terms_in_use

MAX_STEPS = 20_000_000  # of the logs, whatever their joints
STEPS_PER_THREAD = 3000  # of 16 candidates: less is not worth waking a thread for
_STATE: tuple[str, ...] = (
    "position",
    "velocity",
    "play",
    "play_velocity",
    "external",
    "supply_current",
    "blend",
    "lateness",
)
_STATE += ("older_target", "bias", "coupling", "inertia")
_SLOW = {"acceleration_limit", "encoder", "heat", "overload", "pwm_slope", "integral", "acceleration_feedforward"}
_TIERS = ({PARAMETERS[name].term for name in BEYOND_BAM} - CORE_TERMS - _SLOW - {"backlash"}, _SLOW, {"backlash"})


def kernel_fields(candidates: Candidates, always: Collection[str]) -> tuple[str, ...]:
    """The parameters to compile a kernel for. That takes seconds, so the terms beyond BAM's come in only three sets."""
    terms = terms_in_use(candidates) - {"rig", "settings"} | {*always}
    for tier in reversed(range(len(_TIERS))):
        if terms & _TIERS[tier]:
            return names_of(terms.union(*_TIERS[: tier + 1], {"stribeck"}))
    return names_of(terms)


@dataclass(frozen=True)
class _Batch:
    """A launch that is packed for some number of candidates, and its arrays."""

    key: tuple[int, bool, tuple[str, ...]]
    parameters: Table
    arrays: dict[str, wp.array]
    launch: Launch


class OneDofRollout(Rollout):
    lanes = simd.LANES

    def __init__(
        self,
        logs: Sequence[Log],
        timestep: float,
        scored: np.ndarray,
        tracks: np.ndarray,
        device: Any,
        knots: np.ndarray | None = None,
    ) -> None:
        """`tracks` are `Track` records with their rows, settings and loads. `knots` are a robot's loads."""
        if sum(log.time[-1] for log in logs) / timestep > MAX_STEPS:
            raise ServowarpError(f"the logs span over {MAX_STEPS:,} steps; use fewer, or a longer --timestep")
        self._samples: np.ndarray | None = None
        super().__init__(logs, timestep, scored)
        self.device, self._on_robot, self._tracks = wp.get_device(device), knots is not None, tracks
        self._sources = 0 if knots is None else (knots.shape[1] - 2) // 3
        self._batches: dict[bool, _Batch] = {}  # the last one that kept residuals, and the last that did not

        commands = [log.commands(timestep) for log in logs]
        sags = [log.opening_sag() for log in logs]
        targets, enabled, voltages, samples = [], [], [], records(Sample, len(self.weights))
        for index, (log, joint) in enumerate(self.tracks()):
            position, own = logs[log].position[:, joint], samples[self.edges[index] : self.edges[index + 1]]
            # A track's commands begin one step early, with the target that it held before.
            held = position[0] + sags[log][joint]
            tracks["start_position"][index] = position[0]
            targets.append(np.append(held, commands[log][0][:, joint]).astype(np.float32))
            enabled.append(np.append(False, commands[log][1][:, joint]))
            logged = logs[log].supplies(timestep)
            voltages.append(np.full(len(targets[-1]), tracks["voltage"][index], dtype=np.float32))
            voltages[-1][1:] = voltages[-1][1:] if logged is None else logged
            known = np.isfinite(position)
            own["fraction"], own["step"] = np.modf(logs[log].time[known] / timestep)
            own["position"] = position[known]
        samples["weight"] = self.weights
        self._samples, self._steps = samples, np.array([len(each) for each in targets])
        self._rows = int(max(tracks["joint"].max() + 1, scored.shape[1]))
        tracks["first_step"] = np.cumsum(self._steps) - self._steps + 1
        tracks["first_sample"], tracks["end_sample"] = self.edges[:-1], self.edges[1:]
        self._shared = {
            "targets": self._array(np.concatenate(targets), wp.float32),
            "enabled": self._array(np.concatenate(enabled), wp.bool),
            "logged_voltages": self._array(np.concatenate(voltages), wp.float32),
            "samples": self._array(samples, Sample),
            "knots": self._array(np.zeros((1, 2)) if knots is None else knots, wp.float32),
        }

    @abstractmethod
    def _fields(self, candidates: Candidates) -> tuple[str, ...]:
        """The law's parameters that the kernel must read."""

    def _by_row(self, candidates: Candidates) -> Candidates:
        """With a column for each row of parameters that the tracks name, or with none if they are all alike."""
        return candidates

    def _array(self, values: np.ndarray, dtype: Any) -> wp.array:
        return wp.array(values, dtype=dtype, device=self.device)

    def _track_weights(self) -> list[np.ndarray]:
        if self._samples is None:
            return super()._track_weights()
        weights = self._samples["weight"]
        return [weights[first:end] for first, end in self._tracks[["first_sample", "end_sample"]].tolist()]

    def select(self, indices: Sequence[int] | np.ndarray) -> Self:
        """It shares the arrays of the logs, and only lists other tracks."""
        places = np.zeros(self.scored.shape, dtype=int)
        places[self.track_logs, self.track_joints] = np.arange(len(self._tracks))
        scored = self.scored[indices]
        kept, chosen = places[indices].T[scored.T], copy.copy(self)
        chosen._tracks, chosen._steps, chosen._batches = self._tracks[kept], self._steps[kept], {}
        Rollout.__init__(chosen, [self.logs[index] for index in indices], self.timestep, scored)
        return chosen

    def shifted(self, offsets: np.ndarray) -> Self:
        """The same, with an offset added to each residual."""
        assert self._samples is not None
        rows = np.concatenate([np.arange(*ends) for ends in self._tracks[["first_sample", "end_sample"]].tolist()])
        moved = copy.copy(self)
        moved._samples, moved._batches = self._samples.copy(), {}
        moved._samples["position"][rows] -= offsets
        moved._shared = self._shared | {"samples": self._array(moved._samples, Sample)}
        return moved

    def residuals(self, candidates: Candidates) -> np.ndarray:
        return self._run(candidates, keep_residuals=True)["residuals"].numpy()[:, : len(candidates["kt"])]

    def track_integrals(self, candidates: Candidates) -> np.ndarray:
        return self._run(candidates, keep_residuals=False)["errors"].numpy()[:, : len(candidates["kt"])].copy()

    def _run(self, candidates: Candidates, keep_residuals: bool) -> dict[str, wp.array]:
        count, candidates = len(candidates["kt"]), self._by_row(candidates)
        lanes = simd.padded_length(count, self.device)
        key = lanes, keep_residuals, self._fields(candidates)
        if keep_residuals not in self._batches or self._batches[keep_residuals].key != key:
            self._batches[keep_residuals] = self._pack(*key)
        batch = self._batches[keep_residuals]
        spread = np.minimum(np.arange(lanes), count - 1)  # spare lanes repeat the last candidate
        batch.parameters.fill({name: candidates[name][spread].T for name in batch.parameters.fields})
        for name in ("implicit_damping", "factors") if self._on_robot else ():
            batch.arrays[name].assign(candidates[name][spread].T.astype(np.float32, order="C"))
        batch.launch()
        return batch.arrays

    def _pack(self, lanes: int, keep_residuals: bool, fields: tuple[str, ...]) -> _Batch:
        device, tracks, joints = self.device, self._tracks.copy(), self._rows
        tracks["first_residual"] = self.edges[:-1]
        rows = dict.fromkeys((*_STATE, "errors"), len(tracks)) | {"implicit_damping": joints, "factors": self._sources}
        own = {name: wp.zeros((count, lanes), dtype=wp.float32, device=device) for name, count in rows.items()}
        own |= {name: wp.empty((len(tracks), lanes), dtype=wp.int32, device=device) for name in ("lag", "next_target")}
        own["residuals"] = wp.empty((len(self.weights), lanes * keep_residuals), dtype=wp.float32, device=device)
        parameters = Table(fields, (joints, lanes), wp.float32, device)
        lanes_each = 1 if simd.thread_per_item(device) else lanes
        arrays = OneDofArrays.pack(
            wp.float32,
            device,
            **self._shared,
            **own,
            tracks=self._array(tracks, Track),
            dt=self.timestep,
            parameters=parameters.array,
            lanes_each=lanes_each,
            state=Table(state_of(fields), (len(tracks), lanes), wp.float32, device).array,
        )
        work = self._steps * max(1, lanes // simd.LANES) / STEPS_PER_THREAD
        launch = bind_rows(rollout_kernel(fields, self._on_robot), work, lanes // lanes_each, arrays, device=device)
        return _Batch((lanes, keep_residuals, fields), parameters, own, launch)
