"""The points of a geom that can touch a level floor, and the outline of a foot's sole."""

import itertools

import mujoco
import numpy as np

from servowarp.sim.contacts.feet import Foot

_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])  # unit vectors in the plane, 2° apart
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
        points = np.array([[*(size[0] * rim), end * size[1]] for rim in DIRECTIONS.T[::5] for end in (-1, 1)])
    elif kind == _GEOM.mjGEOM_ELLIPSOID:
        points = np.array([size**2 * down / np.linalg.norm(size * down)])
    else:
        half_length = size[1] if kind == _GEOM.mjGEOM_CAPSULE else 0.0
        points = np.array([[0, 0, -half_length], [0, 0, half_length]]) + size[0] * down
    return data.geom_xpos[geom] + points @ rotation.T


def sole_points(model: mujoco.MjModel, start: mujoco.MjData, foot: Foot) -> np.ndarray:
    """The outline of what a foot stands on in this pose, in its body's frame."""
    points = np.concatenate([surface_points(model, start, geom) for geom in foot.geoms])
    flatness = 0.02 * max(model.geom_rbound[foot.geoms].max(), np.ptp(points, axis=0).max() / 2)
    sole = points[points[:, 2] <= points[:, 2].min() + flatness]
    outline = sole[list(dict.fromkeys((sole[:, :2] @ DIRECTIONS[:, ::5]).argmax(axis=0)))]
    return (outline - start.xpos[foot.body]) @ start.xmat[foot.body].reshape(3, 3)
