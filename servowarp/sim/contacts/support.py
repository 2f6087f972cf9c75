"""The support polygon, and how far inside it the centre of mass is."""

import itertools

import mujoco
import numpy as np

from servowarp.sim.contacts.feet import Foot
from servowarp.sim.engines.frames import rotation_reader
from servowarp.sim.sim import Sim

_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_GEOM = mujoco.mjtGeom


def surface_points(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """The points of a geom, in the world, that could touch a level floor."""
    kind, size = _GEOM(model.geom_type[geom]), model.geom_size[geom]
    rotation = data.geom_xmat[geom].reshape(3, 3)
    down = -rotation[2]  # in the geom's frame
    if kind in (_GEOM.mjGEOM_MESH, _GEOM.mjGEOM_SDF):
        first = model.mesh_vertadr[model.geom_dataid[geom]]
        points = model.mesh_vert[first : first + model.mesh_vertnum[model.geom_dataid[geom]]]
    elif kind == _GEOM.mjGEOM_BOX:
        points = np.array(list(itertools.product((-1, 1), repeat=3))) * size
    elif kind == _GEOM.mjGEOM_CYLINDER:
        points = np.array([[*(size[0] * rim), end * size[1]] for rim in _DIRECTIONS.T[::5] for end in (-1, 1)])
    elif kind == _GEOM.mjGEOM_ELLIPSOID:
        points = np.array([size**2 * down / np.linalg.norm(size * down)])
    else:
        half_length = size[1] if kind == _GEOM.mjGEOM_CAPSULE else 0.0
        points = np.array([[0, 0, -half_length], [0, 0, half_length]]) + size[0] * down
    return data.geom_xpos[geom] + points @ rotation.T


def sole_points(model: mujoco.MjModel, start: mujoco.MjData, foot: Foot) -> np.ndarray:
    """The outline of what a foot stands on in the start pose, in its body's frame."""
    points = np.concatenate([surface_points(model, start, geom) for geom in foot.geoms])
    flatness = 0.02 * model.geom_rbound[foot.geoms].max()
    sole = points[points[:, 2] <= points[:, 2].min() + flatness]
    outline = sole[list(dict.fromkeys((sole[:, :2] @ _DIRECTIONS[:, ::5]).argmax(axis=0)))]
    return (outline - start.xpos[foot.body]) @ start.xmat[foot.body].reshape(3, 3)


def margin(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Signed distance from (worlds, 2) centres to the hulls of (worlds, n, 2) points, positive inside.

    For a convex set this is the least reach of the set past the centre, over all directions. NaN points are
    left out, and a world with none has no margin.
    """
    return np.fmax.reduce((points - centre[:, None]) @ _DIRECTIONS, axis=1).min(axis=1)


class Support:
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
