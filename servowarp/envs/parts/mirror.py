"""Left and right: which joint or foot is another's image in the trunk's x-z plane."""

from collections.abc import Mapping, Sequence

import numpy as np

from servowarp.envs.task import Mirror
from servowarp.errors import ServowarpError, suggest
from servowarp.sim.scene import Scene, heading_frame
from servowarp.sim.start import robot_size

_NEAR = 0.03  # of the robot's size
_PARALLEL = 0.95  # the least cosine between an axis and its partner's image
_SIDEWAYS = np.array([1.0, -1.0, 1.0])


class Reflection:
    """Of the start pose, in a level frame at the robot's centre of mass."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._near = scene, _NEAR * robot_size(scene.model, scene.start, scene.root)
        self._frame = heading_frame(scene.start.xmat[scene.root].reshape(3, 3))

    def _local(self, points: np.ndarray) -> np.ndarray:
        return (points - self._scene.start.subtree_com[self._scene.root]) @ self._frame

    def of_points(self, points: np.ndarray) -> Mirror | None:
        """None where some point has no partner."""
        local = self._local(points)
        return _paired(np.linalg.norm(local[:, None] * _SIDEWAYS - local, axis=2), self._near, np.ones(len(points)))

    def of_joints(self, names: Sequence[str], pairs: Mapping[str, str] | None) -> Mirror | None:
        """Partners turn about mirrored lines, and carry mirrored masses. `pairs` names them instead."""
        model, start = self._scene.model, self._scene.start
        joints = [model.joint(name).id for name in names]
        axes, anchors = start.xaxis[joints] @ self._frame, self._local(start.xanchor[joints])
        carried = self._local(start.subtree_com[model.jnt_bodyid[joints]])
        # An axis of rotation keeps its sideways part in a mirror, and its other parts change sign.
        cosines = (-axes * _SIDEWAYS) @ axes.T
        if pairs is not None:
            source = _named_partners(names, pairs)
            return Mirror(source, np.sign(cosines[np.arange(len(names)), source]).astype(np.float32))
        between_lines = np.linalg.norm(np.cross(anchors[:, None] * _SIDEWAYS - anchors, axes), axis=2)
        between_masses = np.linalg.norm(carried[:, None] * _SIDEWAYS - carried, axis=2)
        distances = np.where(np.abs(cosines) > _PARALLEL, between_lines + between_masses, np.inf)
        return _paired(distances, self._near, np.sign(cosines[np.arange(len(names)), distances.argmin(axis=1)]))


def _paired(distances: np.ndarray, near: float, sign: np.ndarray) -> Mirror | None:
    source = distances.argmin(axis=1)
    is_mutual = (source[source] == np.arange(len(source))).all()
    return Mirror(source, sign.astype(np.float32)) if is_mutual and distances.min(axis=1).max() < near else None


def _named_partners(names: Sequence[str], pairs: Mapping[str, str]) -> np.ndarray:
    """A joint that is in no pair is its own image."""
    source, listed = np.arange(len(names)), [*pairs, *pairs.values()]
    for name in listed:
        if name not in names:
            raise ServowarpError(f"mirror: {name!r} is not a driven joint; {suggest(name, names)}")
        if listed.count(name) > 1:
            raise ServowarpError(f"mirror: {name!r} is named twice; give each pair once")
    for left, right in pairs.items():
        source[names.index(left)], source[names.index(right)] = names.index(right), names.index(left)
    return source
