"""One episode of a policy in every world of the velocity task, and how well it went."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from servowarp import statistics
from servowarp.envs.env import Env
from servowarp.envs.episodes import DIVERGED, RUNNING, TIME_OUT
from servowarp.envs.tasks.velocity.config import VelocityConfig
from servowarp.envs.tasks.velocity.observations import COMMAND, CONTACT, LINEAR_VELOCITY, SPIN, VELOCITY
from servowarp.envs.tasks.velocity.settings import Commands
from servowarp.policies.policy import Policy
from servowarp.progress import Progress
from servowarp.sim.config import SimConfig

Twist = tuple[float, float, float]
AHEAD: Twist = (0.3, 0.0, 0.0)
_SHORTEST_SWING = 0.06  # s; anything shorter is a scuff, and landings closer than this are a hop


def walking_task(setup: SimConfig, command: Twist | None, duration: float) -> VelocityConfig:
    """The recipe's noise, pushes, rewards and first curriculum stage, whatever the policy was trained on."""
    given = {key: getattr(setup, key) for key in setup.model_fields_set - {"feet"}}
    return VelocityConfig(**given, commands=Commands(fixed=command), episode_seconds=duration, curriculum_pace=0)


class FirstEndings:
    """How each world's first episode ended."""

    def __init__(self, env: Env) -> None:
        self._episodes = env.episodes
        self.codes, self._overflowed = np.full(env.worlds, RUNNING), np.zeros(env.worlds, dtype=bool)

    def follow(self) -> np.ndarray:
        """Call it after each step. It returns the worlds whose first episode goes on."""
        was_running = self.codes == RUNNING
        self.codes = np.where(was_running, self._episodes.ending.numpy(), self.codes)
        self._overflowed |= was_running & self._episodes.overflowed.numpy()
        return self.codes == RUNNING

    @property
    def valid(self) -> np.ndarray:
        return self.codes != DIVERGED

    def trouble(self) -> dict[str, np.ndarray]:
        """Masks of the worlds that are not valid, by the cause."""
        return {"diverged": ~self.valid & ~self._overflowed, "overflowed": self._overflowed}


def walk(env: Env, policy: Policy, progress: Progress, watch: Callable[[], bool] = lambda: True) -> dict[str, Any]:
    """Metrics over the time that worlds were upright, with intervals over worlds. Invalid worlds are left out."""
    running, endings = np.ones(env.worlds, dtype=bool), FirstEndings(env)
    steps, returns, strides = np.zeros(env.worlds), np.zeros(env.worlds), _Strides(env)
    totals = {name: np.zeros(env.worlds) for name in _sample(env)}
    samples = np.zeros(env.worlds)
    for step in range(env.max_episode_steps):
        env.step(policy.act(env.observations["actor"]))
        steps += running
        returns += running * env.episodes.reward.numpy()
        running = endings.follow()  # an ended world already shows its next episode
        samples += running
        for name, values in _sample(env).items():
            totals[name] += np.where(running, values, 0)
        strides.count(running, step)
        if step % 10 == 0:
            progress("", step / env.max_episode_steps)
        if not watch() or not running.any():
            break

    valid, dt = endings.valid, env.sim.control_dt
    metrics = {"worlds": valid.sum()} | {kind: worlds.sum() for kind, worlds in endings.trouble().items()}
    metrics |= statistics.fraction("survival", np.isin(endings.codes, (RUNNING, TIME_OUT))[valid])
    metrics |= statistics.mean("upright_s", steps[valid] * dt) | statistics.mean("return", returns[valid])
    for name, total in totals.items():
        bounds = (0, 1) if name.endswith("_fraction") else (-np.inf, np.inf)
        metrics |= statistics.ratio(name, total[valid], samples[valid], bounds)
    if not totals["battery_power_w"].any():  # an ideal actuator has no battery
        metrics |= {"battery_power_w": None, "battery_power_w_ci": None}
    metrics |= statistics.ratio("steps_per_s", strides.landings[valid], samples[valid] * dt)
    return metrics | statistics.ratio("alternating_fraction", strides.alternating[valid], strides.later[valid], (0, 1))


def _sample(env: Env) -> dict[str, np.ndarray]:
    state, readouts = env.observations["critic"].numpy().astype(float), env.sim.readouts
    velocity, command = state[:, LINEAR_VELOCITY : LINEAR_VELOCITY + 3], state[:, COMMAND : COMMAND + 3]
    # Along the floor, so that a trunk that leans as it drops gains nothing by it.
    heading = Rotation.from_quat(env.sim.qpos.numpy()[:, [4, 5, 6, 3]]).apply([1, 0, 0])[:, :2]
    ahead = (heading * env.sim.qvel.numpy()[:, :2]).sum(axis=1) / np.maximum(np.linalg.norm(heading, axis=1), 1e-9)
    torque = readouts.torque.numpy()
    drawn = readouts.voltage.numpy() * readouts.duty.numpy() * readouts.current.numpy()
    return {
        "forward_speed_mps": ahead,
        "yaw_rate_radps": state[:, SPIN + 2],
        "tracking_error_mps": np.linalg.norm(velocity[:, :2] - command[:, :2], axis=1),
        "yaw_error_radps": np.abs(state[:, SPIN + 2] - command[:, 2]),
        "saturation_fraction": readouts.saturated.numpy().mean(axis=1),
        "mechanical_power_w": np.abs(torque * state[:, VELOCITY : VELOCITY + torque.shape[1]]).sum(axis=1),
        "battery_power_w": np.maximum(drawn.sum(axis=1), 0),
        "flight_fraction": ~state[:, CONTACT : CONTACT + 2].any(axis=1),
    }


class _Strides:
    """Landings after a real swing, and how many of them followed one by the other foot."""

    def __init__(self, env: Env) -> None:
        self._sim = env.sim
        self._touchdowns = env.sim.feet.touchdowns.numpy().copy()
        self._landed_at = np.full((env.worlds, 2), -np.inf)
        self.landings, self.later, self.alternating = np.zeros((3, env.worlds))

    def count(self, running: np.ndarray, step: int) -> None:
        feet, now = self._sim.feet, step * self._sim.control_dt
        swung = feet.last_air_steps.numpy() * self._sim.timestep > _SHORTEST_SWING - 1e-9
        landed = running[:, None] & swung & (feet.touchdowns.numpy() > self._touchdowns)
        self._touchdowns = feet.touchdowns.numpy().copy()
        own, other = self._landed_at, self._landed_at[:, ::-1]
        in_turn = (other > own) & (now - other > _SHORTEST_SWING - 1e-9) & ~landed[:, ::-1]
        self.landings += landed.sum(axis=1)
        self.later += landed.sum(axis=1) * np.isfinite(own).any(axis=1)
        self.alternating += (landed & in_turn).sum(axis=1)
        self._landed_at = np.where(landed, now, own)
