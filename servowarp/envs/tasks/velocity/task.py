"""The velocity task, put together from its events, observations and rewards."""

from collections.abc import Sequence
from typing import ClassVar

from servowarp.envs.schedule import levels, value_at
from servowarp.envs.task import Buffers, Mirror, Task
from servowarp.envs.tasks.velocity import observations, rewards, robot
from servowarp.envs.tasks.velocity.events import Events
from servowarp.envs.tasks.velocity.settings import VelocitySettings
from servowarp.sim.sim import Sim


class VelocityTask(Task):
    observation_sizes: ClassVar = {"actor": observations.ACTOR_SIZE, "critic": observations.CRITIC_SIZE}
    reward_terms = rewards.TERMS
    failures = ("fell",)

    def __init__(self, config: VelocitySettings, sim: Sim, buffers: Buffers) -> None:
        self._config, self._com_weights = config, sim.randomizer.com_weights
        self._com_sizes: list[float] = []
        sensors = robot.sensor_addresses(sim)
        self._events = Events(config, sim, buffers)
        self.commands = self._events.commands
        """(worlds, 13), live. What is written here holds until the command's next draw."""
        self._observer = observations.Observer(config.noise, sim, buffers, sensors, self.commands)
        self._scorer = rewards.Scorer(config, sim, buffers, sensors, self.commands)

    def follow_curriculum(self, step: float) -> Sequence[float]:
        self._events.follow_curriculum(step)
        shifts = self._config.variation.trunk_com, self._config.variation.head_com  # as in `sim_config`
        sizes = [value_at(shift, step) for shift in shifts]
        if sizes != self._com_sizes:
            self._com_sizes = sizes
            for entry, shift in enumerate(shifts):
                if entry in self._com_weights:
                    self._com_weights[entry].fill_(sizes[entry] / max(levels(shift)))
        return [value_at(getattr(self._config.rewards, term), step) for term in self.reward_terms]

    def place(self) -> None:
        self._events.place()

    def reset(self) -> None:
        self._events.tick()
        self._observer.redraw()
        self._scorer.reset()

    def score(self) -> None:
        self._scorer.score()

    def advance(self) -> None:
        self._events.tick()

    def observe(self) -> None:
        self._observer.observe()

    def mirrors(self) -> dict[str, Mirror]:
        return observations.mirrors()
