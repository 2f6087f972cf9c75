"""A policy's own gait, with no harness, for the gate probe to audit."""

from collections.abc import Callable, Mapping

import numpy as np

from servowarp.envs.env import Env
from servowarp.errors import ServowarpError
from servowarp.policies.evaluation import AHEAD, FirstEndings, walking_task
from servowarp.policies.policy import Policy
from servowarp.progress import Progress
from servowarp.sim.config import SimConfig
from servowarp.sim.contacts.feet import Feet
from servowarp.sim.recorder import MAX_SAMPLES, Recording


class PolicyGait:
    """`sim` is there first, so that the caller can attach its readers to it."""

    def __init__(self, config: SimConfig, policy: str, duration: float) -> None:
        self._policy = Policy(policy)
        feet = (config.feet or Feet()).replace(names=None, gate="normal")
        # The episode outlasts the recording, whose last sample would otherwise show a reset.
        self._env = Env(walking_task(config, AHEAD, 2 * duration + 1).replace(feet=feet))
        self.sim = self._env.sim
        self._steps = max(1, round(duration / self.sim.control_dt))
        if self._steps * self.sim.worlds > MAX_SAMPLES:
            raise ServowarpError(f"past a probe's limit of {MAX_SAMPLES:,} samples; use fewer worlds or seconds")

    def record(self, readers: Mapping[str, Callable[[], np.ndarray]], progress: Progress) -> Recording:
        env, dt = self._env, self.sim.control_dt
        endings, upright = FirstEndings(env), []
        samples: dict[str, list[np.ndarray]] = {name: [] for name in readers}
        for step in range(self._steps):
            env.step(self._policy.act(env.observations["actor"]))
            upright.append(endings.follow())
            for name, read in readers.items():
                samples[name].append(np.array(read()))
            if step % 10 == 0:
                progress("", step / self._steps)
            if not upright[-1].any():
                break
        sound = endings.sound
        return Recording(
            time=np.arange(1, len(upright) + 1) * dt,
            values={name: np.stack(rows)[:, sound] for name, rows in samples.items()},
            upright=np.stack(upright)[:, sound],
            fall_time=np.where(upright[-1], np.nan, (np.sum(upright, axis=0) + 1) * dt)[sound],
            sound=sound,
            trouble=endings.trouble(),
        )
