"""The support polygon, and how far inside it the centre of mass is."""

import numpy as np

from servowarp.sim.contacts.soles import DIRECTIONS, sole_points
from servowarp.sim.engines.frames import rotation_reader
from servowarp.sim.sim import Sim


def margin(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Signed distance from (worlds, 2) centres to the hulls of (worlds, n, 2) points, positive inside.

    For a convex set this is the least reach of the set past the centre, over all directions. NaN points are
    left out, and a world with none has no margin.
    """
    return np.fmax.reduce((points - centre[:, None]) @ DIRECTIONS, axis=1).min(axis=1)


class SupportPolygon:
    """Reads the soles and the centre of mass of a `Sim` that senses its feet."""

    def __init__(self, sim: Sim) -> None:
        self._sim = sim
        self.soles = [sole_points(sim.model, sim.start, foot) for foot in sim.feet.feet]
        self._xpos, self._com = sim.data("xpos"), sim.data("subtree_com")
        self.rotations = rotation_reader(sim.engine, "body")

    def outlines(self) -> list[np.ndarray]:
        """For each foot, (worlds, n, 3) points in the world."""
        worlds = self._sim.worlds
        xpos, xmat = self._xpos.numpy().reshape(worlds, -1, 3), self.rotations()
        return [
            xpos[:, None, foot.body] + sole @ xmat[:, foot.body].transpose(0, 2, 1)
            for foot, sole in zip(self._sim.feet.feet, self.soles, strict=True)
        ]

    def centre_of_mass(self) -> np.ndarray:
        return self._com.numpy().reshape(self._sim.worlds, -1, 3)[:, self._sim.root].copy()

    def margin(self) -> np.ndarray:
        """(worlds,) metres, over the soles of the feet that are in contact."""
        down = self._sim.feet.in_contact.numpy()
        held = [np.where(down[:, foot, None, None], points, np.nan) for foot, points in enumerate(self.outlines())]
        return margin(np.concatenate(held, axis=1)[..., :2], self.centre_of_mass()[:, :2])
