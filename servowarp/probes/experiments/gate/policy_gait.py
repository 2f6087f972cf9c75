"""A policy's own gait, with no harness, for the gate probe to audit."""

from servowarp.envs.env import Env
from servowarp.policies.evaluation import AHEAD, FirstEndings, walking_task
from servowarp.policies.policy import Policy
from servowarp.progress import Progress
from servowarp.sim.config import SimConfig
from servowarp.sim.contacts.feet import Feet
from servowarp.sim.recorder import Readers, Recorder, Trace


class PolicyGait:
    """Make the readers for `sim` first, then call `record`."""

    def __init__(self, config: SimConfig, policy: str, duration: float) -> None:
        self._policy = Policy(policy)
        feet = (config.feet or Feet()).replace(names=None, gate="normal")
        # The episode outlasts the recording, whose last sample would otherwise show a reset.
        self._env = Env(walking_task(config, AHEAD, 2 * duration + 1).replace(feet=feet))
        self.sim = self._env.sim
        self._duration = duration

    def record(self, readers: Readers, progress: Progress) -> Trace:
        env, endings = self._env, FirstEndings(self._env)
        recorder = Recorder(self.sim, self._duration, readers, progress)
        for _ in recorder.steps():
            env.step(self._policy.act(env.observations["actor"]))
            recorder.sample(endings.follow())
        return recorder.finish(endings.trouble())
