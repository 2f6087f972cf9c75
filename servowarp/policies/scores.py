"""The metrics of a walk, kept for each world so that any group of worlds can be summed up."""

from typing import Any

import numpy as np
from scipy import stats

from servowarp import statistics
from servowarp.policies.frames import Frame, Motion, motion_of
from servowarp.policies.walker import Walker
from servowarp.sim.sim import Sim

_SHORTEST_SWING = 0.06  # s; anything shorter is a scuff, and landings closer than this are a hop


class Scores:
    """Make it before the first step, and call `add` after each. Every array has a row for each world."""

    def __init__(self, walker: Walker) -> None:
        self._walker, sim = walker, walker.sim
        trunk = motion_of(sim, Frame(sim.root))
        self.steps, self.samples, self.returns, self.drift, self.distance = np.zeros((5, sim.worlds))
        self.totals = {name: np.zeros(sim.worlds) for name in _sample(walker, trunk)}
        """Sums over `samples`."""
        self._strides = _Strides(sim)
        self._origin, self._heading, self._asked = trunk.position[:, :2], _heading(trunk), walker.command[:, 2]
        self._counted, self._step = walker.running, 0

    def add(self) -> None:
        walker, sim = self._walker, self._walker.sim
        running, trunk, reward = walker.running, motion_of(sim, Frame(sim.root)), walker.reward
        self.steps += self._counted
        if reward is not None:
            self.returns += self._counted * reward
        self.samples += running  # an ended world already shows its next episode
        for name, values in _sample(walker, trunk).items():
            self.totals[name] += np.where(running, values, 0)
        heading = _heading(trunk)
        turned = (heading - self._heading + np.pi) % (2 * np.pi) - np.pi
        self.drift += np.where(running, turned - self._asked * sim.control_dt, 0)
        self.distance = np.where(running, np.linalg.norm(trunk.position[:, :2] - self._origin, axis=1), self.distance)
        if sim.config.feet:
            self._strides.count(running, self._step)
        self._heading, self._asked, self._counted, self._step = heading, walker.command[:, 2], running, self._step + 1

    def summary(self, worlds: np.ndarray | None = None) -> dict[str, Any]:
        """Of all worlds or a mask of them, over the time that they were upright. Invalid worlds are left out."""
        walker, strides, dt = self._walker, self._strides, self._walker.sim.control_dt
        chosen = np.ones(walker.sim.worlds, dtype=bool) if worlds is None else worlds
        valid = chosen & ~walker.diverged & ~walker.overflowed
        metrics = {"worlds": valid.sum()} | {kind: (mask & chosen).sum() for kind, mask in walker.trouble().items()}
        metrics |= statistics.fraction("survival", ~walker.fell[valid])
        if walker.success:
            asked, missed = walker.success.outcome()
            failed = missed | walker.fell
            metrics |= statistics.fraction("success", ~failed[valid & (asked | failed)])
            metrics |= {"success_episodes": (valid & (asked | failed)).sum(), "success_rule": walker.success.rule}
        metrics |= statistics.mean("upright_s", self.steps[valid] * dt)
        metrics |= statistics.mean("return", self.returns[valid & (walker.reward is not None)])
        for name, total in self.totals.items():
            bounds = (0, 1) if name.endswith("_fraction") else (-np.inf, np.inf)
            metrics |= statistics.ratio(name, total[valid], self.samples[valid], bounds)
        metrics |= statistics.ratio("steps_per_s", strides.landings[valid], self.samples[valid] * dt)
        metrics |= statistics.ratio("alternating_fraction", strides.alternating[valid], strides.later[valid], (0, 1))
        metrics |= _median("heading_drift_rad", np.abs(self.drift[valid]))
        return metrics | _median("distance_m", self.distance[valid])


def _median(name: str, values: np.ndarray) -> dict[str, Any]:
    """With the 95% interval between order statistics, which needs six values."""
    rank, ordered = int(stats.binom.ppf(0.025, len(values), 0.5)), np.sort(values)
    interval = [ordered[rank - 1], ordered[-rank]] if rank > 0 else None
    return {name: np.median(values) if len(values) else None, f"{name}_ci": interval}


def _heading(trunk: Motion) -> np.ndarray:
    return np.arctan2(trunk.rotation[:, 1, 0], trunk.rotation[:, 0, 0])


def _sample(walker: Walker, trunk: Motion) -> dict[str, np.ndarray]:
    sim, command, heading = walker.sim, walker.command, _heading(trunk)
    readouts, yaw_rate = sim.readouts, trunk.local(trunk.spin)[:, 2]
    return {
        # Along the floor, so that a trunk that leans as it drops gains nothing by it.
        "forward_speed_mps": np.cos(heading) * trunk.velocity[:, 0] + np.sin(heading) * trunk.velocity[:, 1],
        "sideways_speed_mps": np.cos(heading) * trunk.velocity[:, 1] - np.sin(heading) * trunk.velocity[:, 0],
        "yaw_rate_radps": yaw_rate,
        "tracking_error_mps": np.linalg.norm(trunk.local(trunk.velocity)[:, :2] - command[:, :2], axis=1),
        "yaw_error_radps": np.abs(yaw_rate - command[:, 2]),
        "saturation_fraction": readouts.saturated.numpy().mean(axis=1),
        "mechanical_power_w": np.abs(readouts.torque.numpy() * sim.joint_velocities()).sum(axis=1),
        "flight_fraction": ~sim.feet.in_contact.numpy().any(axis=1) if sim.config.feet else np.zeros(sim.worlds),
    }


class _Strides:
    """Landings after a real swing, and on two feet, how many of them followed one by the other foot."""

    def __init__(self, sim: Sim) -> None:
        self._sim = sim
        self._touchdowns = sim.feet.touchdowns.numpy().copy() if sim.config.feet else np.zeros((sim.worlds, 0))
        self._landed_at = np.full(self._touchdowns.shape, -np.inf)
        self.landings, self.later, self.alternating = np.zeros((3, sim.worlds))

    def count(self, running: np.ndarray, step: int) -> None:
        feet, now = self._sim.feet, step * self._sim.control_dt
        swung = feet.last_air_steps.numpy() * self._sim.timestep > _SHORTEST_SWING - 1e-9
        landed = running[:, None] & swung & (feet.touchdowns.numpy() > self._touchdowns)
        self._touchdowns = feet.touchdowns.numpy().copy()
        self.landings += landed.sum(axis=1)
        if landed.shape[1] == 2:
            own, other = self._landed_at, self._landed_at[:, ::-1]
            in_turn = (other > own) & (now - other > _SHORTEST_SWING - 1e-9) & ~landed[:, ::-1]
            self.later += landed.sum(axis=1) * np.isfinite(own).any(axis=1)
            self.alternating += (landed & in_turn).sum(axis=1)
            self._landed_at = np.where(landed, now, own)
