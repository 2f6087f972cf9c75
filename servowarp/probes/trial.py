"""One episode of every world, with starts and pushes that depend on the seed alone."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.spatial.transform import Rotation

from servowarp.errors import ServowarpError
from servowarp.probes.base import Probe
from servowarp.progress import Progress
from servowarp.ranges import NonNegativeRanged, PositiveRanged, as_range
from servowarp.settings import NonNegative, Positive
from servowarp.sim.robot import free_joint
from servowarp.sim.sim import Sim

MAX_SAMPLES = 10_000_000
Seconds = Annotated[Positive, Field(le=600)]


@dataclass(frozen=True)
class Recording:
    """Arrays are (samples, worlds, ...), sampled after each control step. Troubled worlds are left out."""

    time: np.ndarray
    values: dict[str, np.ndarray]
    upright: np.ndarray
    """True until the world first falls."""
    fall_time: np.ndarray
    """(worlds,), NaN for a world that never fell."""
    sound: np.ndarray
    """For every world of the batch, whether it was kept."""
    trouble: dict[str, int]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    def counts(self) -> dict[str, Any]:
        return {"worlds": int(self.sound.sum()), **self.trouble}


def record(
    sim: Sim,
    duration: float,
    targets: Callable[[int], Any],
    readers: Mapping[str, Callable[[], np.ndarray]],
    progress: Progress,
    *,
    has_fallen: Callable[[], np.ndarray] | None = None,
    before_step: Callable[[int], None] = lambda step: None,
) -> Recording:
    """Step from the present state until `duration` is over, or no world is left standing."""
    steps = max(1, round(duration / sim.control_dt))
    if steps * sim.worlds > MAX_SAMPLES:
        raise ServowarpError(
            f"{sim.worlds} worlds for {steps} steps is past a probe's limit of {MAX_SAMPLES:,} samples; "
            "use fewer worlds or a shorter duration"
        )
    fall_time = np.where(has_fallen() if has_fallen else np.zeros(sim.worlds), 0.0, np.nan)
    trouble = {"diverged": np.zeros(sim.worlds, dtype=bool), "overflowed": np.zeros(sim.worlds, dtype=bool)}
    samples: dict[str, list[np.ndarray]] = {name: [] for name in readers}
    upright = []
    for step in range(steps):
        before_step(step)
        sim.step(targets(step))
        standing = np.isnan(fall_time)
        if sim.status.numpy().any():  # what happens to a world after its fall spoils nothing
            for kind, flags in trouble.items():
                flags |= getattr(sim.health(), kind) & standing
        with np.errstate(all="ignore"):  # a diverged world is NaN, and is dropped below
            if has_fallen:
                fall_time[standing & has_fallen()] = (step + 1) * sim.control_dt
            for name, read in readers.items():
                samples[name].append(np.array(read()))
        upright.append(np.isnan(fall_time))
        if step % 10 == 0:
            progress("", step / steps)
        if not upright[-1].any():
            break
    sound = ~(trouble["diverged"] | trouble["overflowed"])
    return Recording(
        time=np.arange(1, len(upright) + 1) * sim.control_dt,
        values={name: np.stack(rows)[:, sound] for name, rows in samples.items()},
        upright=np.stack(upright)[:, sound],
        fall_time=fall_time[sound],
        sound=sound,
        trouble={kind: int(flags.sum()) for kind, flags in trouble.items()},
    )


class Trunk:
    """The true state of a floating robot's trunk."""

    def __init__(self, sim: Sim) -> None:
        joint = free_joint(sim.model, sim.root)
        self._sim, self.qpos, self.dof = sim, sim.model.jnt_qposadr[joint], sim.model.jnt_dofadr[joint]

    def tilt(self) -> np.ndarray:
        """Radians between the trunk's z axis and the vertical."""
        quaternion = self._sim.qpos.numpy()[:, self.qpos + 3 : self.qpos + 7]
        return np.arccos(np.clip(1 - 2 * (quaternion[:, 1:3] ** 2).sum(axis=1) / (quaternion**2).sum(axis=1), -1, 1))

    def height(self) -> np.ndarray:
        return self._sim.qpos.numpy()[:, self.qpos + 2]

    def angular_velocity(self) -> np.ndarray:
        return self._sim.qvel.numpy()[:, self.dof + 3 : self.dof + 6]


class StandingProbe(Probe):
    """The options of any probe that sets a floating robot on its feet."""

    drop_height: NonNegativeRanged = (0.0, 0.01)
    """m above the start pose."""
    any_yaw: bool = True
    push_speed: NonNegative = 0.3
    """A push adds up to this many m/s along x and along y, either way."""
    push_interval: PositiveRanged = (3.0, 6.0)
    """s between pushes."""
    fall_tilt_deg: Annotated[Positive, Field(lt=180)] = 70.0

    def stand(
        self,
        sim: Sim,
        duration: float,
        targets: Callable[[int], Any],
        readers: Mapping[str, Callable[[], np.ndarray]],
        progress: Progress,
        *,
        pushed: bool,
    ) -> Recording:
        """Every call meets the same worlds: the same starts, and the same draws of the actuator."""
        trunk = Trunk(sim)
        sim.reset(qpos=self._starts(sim, trunk), seed=sim.config.seed)
        return record(
            sim,
            duration,
            targets,
            readers,
            progress,
            has_fallen=lambda: trunk.tilt() > math.radians(self.fall_tilt_deg),
            before_step=self._pusher(sim, trunk, duration) if pushed else lambda step: None,
        )

    def _starts(self, sim: Sim, trunk: Trunk) -> np.ndarray:
        qpos, drop = np.tile(sim.start.qpos, (sim.worlds, 1)), as_range(self.drop_height)
        lift, turn = sim.drive.dice.sample("start", 2).T
        qpos[:, trunk.qpos + 2] += drop.low + (drop.high - drop.low) * lift
        yaw = Rotation.from_rotvec(np.outer(2 * np.pi * turn * self.any_yaw, [0, 0, 1]))
        quaternion = trunk.qpos + np.array([4, 5, 6, 3])  # SciPy keeps the scalar last
        qpos[:, quaternion] = (yaw * Rotation.from_quat(qpos[:, quaternion])).as_quat()
        return qpos

    def _pusher(self, sim: Sim, trunk: Trunk, duration: float) -> Callable[[int], None]:
        interval = as_range(self.push_interval)
        if interval.low < sim.control_dt:
            raise ServowarpError(f"push_interval must be at least one control step ({sim.control_dt:g} s)")
        draws = sim.drive.dice.sample("push", 3 * math.ceil(duration / interval.low)).reshape(sim.worlds, -1, 3)
        times = np.cumsum(interval.low + (interval.high - interval.low) * draws[..., 0], axis=1)
        steps, kicks = np.round(times / sim.control_dt), self.push_speed * (2 * draws[..., 1:] - 1)

        def push(step: int) -> None:
            if (steps == step).any():
                qvel = sim.qvel.numpy().copy()
                qvel[:, trunk.dof : trunk.dof + 2] += (kicks * (steps == step)[..., None]).sum(axis=1)
                sim.qvel.assign(qvel)

        return push
