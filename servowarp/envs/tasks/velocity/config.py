"""`VelocityConfig`: the velocity task's settings, with the task and the simulation that they describe."""

from collections.abc import Sequence

import mujoco

from servowarp.envs.schedule import levels
from servowarp.envs.task import Task
from servowarp.envs.tasks.velocity import robot
from servowarp.envs.tasks.velocity.settings import Commands, Noise, Rewards, Variation, VelocitySettings
from servowarp.envs.tasks.velocity.task import VelocityTask
from servowarp.ranges import Range, as_range
from servowarp.sim.config import SimConfig
from servowarp.sim.contacts.feet import Feet
from servowarp.sim.randomize import Randomize

# A pickled config of release 0.1 looks for its parts here.
__all__ = ["Commands", "Noise", "Rewards", "Variation", "VelocityConfig"]


class VelocityConfig(VelocitySettings):
    """`actuator` and `gate` are the two settings under study. `randomize` adds to `variation`."""

    def task_class(self) -> type[Task]:
        return VelocityTask

    def edit_spec(self, spec: mujoco.MjSpec) -> None:
        robot.add_sensors(spec)

    def sim_config(self) -> SimConfig:
        config, variation = super().sim_config().with_preset(), self.variation
        groups = [
            group
            if as_range(group.armature_scale) != as_range(1.0)
            else group.replace(armature_scale=variation.armature)
            for group in config.groups
        ]
        mass = Range(low=variation.trunk_mass[0], high=variation.trunk_mass[1], per="world", log=True)
        randomize = (
            _com_shift([robot.TRUNK], max(levels(variation.trunk_com))),
            _com_shift(robot.HEAD_LINKS, max(levels(variation.head_com))),
            Randomize(quantity="friction", names=robot.FOOT_GEOMS, by=variation.foot_friction),
            Randomize(quantity="mass", names=[robot.TRUNK], by=mass),
            *self.randomize,
        )
        feet = (self.feet or Feet()).replace(gate=self.gate, names=robot.FOOT_GEOMS)
        return config.replace(actuator=groups, randomize=randomize, feet=feet)


def _com_shift(bodies: Sequence[str], widest: float) -> Randomize:
    """At the curriculum's widest; the task scales it down to the present stage."""
    return Randomize(quantity="com", names=bodies, by=Range(low=-widest, high=widest, independent=True))
