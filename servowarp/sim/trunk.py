"""The true state of a floating robot's trunk."""

import numpy as np

from servowarp.sim.robot import free_joint
from servowarp.sim.sim import Sim


class Trunk:
    """`qpos` and `dof` are the addresses of its free joint. Each method gives one row for each world."""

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
