"""What the rest of a robot puts on each joint, worked out once from the motion that was measured.

    (inertia + armature) acceleration = motor + friction + bias + coupling

`bias` is from gravity, springs and speed, and `coupling` from the other joints' accelerations. All three are linear in
each source: the model as it is, more of all its mass, a payload, and (for small angles) an error in a joint's zero.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import mujoco
import numpy as np
from scipy.signal import savgol_filter

from servowarp.logs import Log

_KNOT_SPACING = (0.01, 0.02)  # s for which a load is held, as near to the log's own spacing as these ends allow
_SMOOTHING = 0.07  # s, and at least five samples


@dataclass(frozen=True)
class LoadSource:
    kind: Literal["mass_scale", "payload", "zero"]
    owner: str = ""
    """The payload's body, or the zero's joint."""


class JointLoads:
    """`joints` are those of the logs. The model's others stay at `start`."""

    def __init__(
        self, model: mujoco.MjModel, start: np.ndarray, joints: Sequence[str], sources: Sequence[LoadSource]
    ) -> None:
        self._model = model = copy.copy(model)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
        self._data, self._sources, self._joints = mujoco.MjData(model), sources, list(joints)
        self._data.qpos = start
        self._ids = np.array([model.joint(name).id for name in joints])
        self._bodies = model.jnt_bodyid[self._ids]
        self._carriers = [model.body(source.owner).id for source in sources if source.kind == "payload"]
        dofs = model.jnt_dofadr[self._ids]
        self._turns = np.array([[carries(model, own, body) for body in self._bodies] for own in self._bodies])
        self._turns &= dofs[:, None] <= dofs
        """[i, j]: joint i turns joint j, or is joint j."""

    def knot_steps(self, log: Log) -> int:
        return max(1, round(np.clip(np.median(np.diff(log.time)), *_KNOT_SPACING) / self._model.opt.timestep))

    def knots(self, log: Log, positions: np.ndarray) -> np.ndarray:
        """(joints, knots, 2 + 3 (1 + sources)): the pose and the slope of gravity's torque there; then bias, coupling
        and inertia for the model, and for each source.
        """
        model, spacing = self._model, self.knot_steps(log) * self._model.opt.timestep
        times = (np.arange(int(log.time[-1] / spacing + 1e-6) + 1) + 0.5) * spacing - model.opt.timestep / 2
        pose, velocity, acceleration = _smoothed(log.time, positions, times)
        at = self._dynamics(pose, velocity, acceleration)
        gravity = model.opt.gravity

        # The second derivatives of potential energy. A joint turns the moment of all that hangs on a later one.
        moments = np.cross(at["axis"], model.body_subtreemass[self._bodies, None] * (at["centre"] - at["anchor"]))
        upper = -np.einsum("kic,kjc->kij", np.cross(gravity, at["axis"]), moments) * self._turns
        stiffness = upper + np.swapaxes(upper * ~np.eye(len(self._ids), dtype=bool), 1, 2)

        coupling = at["bias"] - at["inverse"] + at["inertia"] * acceleration
        columns = [pose, -np.einsum("kii->ki", stiffness), at["passive"] - at["bias"], coupling, at["inertia"]]
        for source in self._sources:
            if source.kind == "mass_scale":
                columns += [-at["bias"], coupling, at["inertia"]]
            elif source.kind == "zero":
                columns += [stiffness[..., self._joints.index(source.owner)], 0 * pose, 0 * pose]
            else:
                columns += self._of_a_kilogram(model.body(source.owner).id, at, velocity, acceleration, spacing)
        return np.array(columns, dtype=np.float32).T

    def _of_a_kilogram(
        self, body: int, at: dict[str, np.ndarray], velocity: np.ndarray, acceleration: np.ndarray, spacing: float
    ) -> list[np.ndarray]:
        moves = np.array([carries(self._model, own, body) for own in self._bodies])
        jacobian = np.cross(at["axis"], at["carried"][:, [self._carriers.index(body)]] - at["anchor"]) * moves[:, None]
        curving = np.einsum("kjc,kj->kc", np.gradient(jacobian, spacing, axis=0), velocity) if len(velocity) > 1 else 0
        inertia = np.einsum("kic,kjc->kij", jacobian, jacobian)
        own = np.einsum("kii->ki", inertia)
        bias = (jacobian * (self._model.opt.gravity - curving).reshape(-1, 1, 3)).sum(axis=2)
        return [bias, own * acceleration - np.einsum("kij,kj->ki", inertia, acceleration), own]

    def _dynamics(self, pose: np.ndarray, velocity: np.ndarray, acceleration: np.ndarray) -> dict[str, np.ndarray]:
        """MuJoCo's own figures at each knot, for the logged joints."""
        model, data = self._model, self._data
        addresses, dofs = model.jnt_qposadr[self._ids], model.jnt_dofadr[self._ids]
        inverse = np.zeros(model.nv)
        live = {
            "inverse": (inverse, dofs),
            "bias": (data.qfrc_bias, dofs),
            "spring": (data.qfrc_spring, dofs),
            "lift": (data.qfrc_gravcomp, dofs),
            "inertia": (data.M, (model.M_rowadr + model.M_rownnz - 1)[dofs]),
            "axis": (data.xaxis, self._ids),
            "anchor": (data.xanchor, self._ids),
            "centre": (data.subtree_com, self._bodies),
            "carried": (data.xipos, self._carriers),
        }
        whole = {name: np.empty((len(pose), *array.shape)) for name, (array, _) in live.items()}
        qpos, qvel, qacc = data.qpos, data.qvel, data.qacc
        for knot in range(len(pose)):
            qpos[addresses], qvel[dofs], qacc[dofs] = pose[knot], velocity[knot], acceleration[knot]
            mujoco.mj_fwdPosition(model, data)
            mujoco.mj_fwdVelocity(model, data)
            mujoco.mj_rne(model, data, 1, inverse)
            for name, (array, _) in live.items():
                whole[name][knot] = array
        at = {name: whole[name][:, rows] for name, (_, rows) in live.items()}
        return at | {"inertia": at["inertia"] - model.dof_armature[dofs], "passive": at["spring"] + at["lift"]}


def carries(model: mujoco.MjModel, body: int, other: int) -> bool:
    """Whether `other` is `body`, or hangs on it."""
    while other > body:
        other = model.body_parentid[other]
    return bool(other == body)


def _smoothed(time: np.ndarray, positions: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    """Position, velocity and acceleration at the `wanted` times."""
    period = float(np.median(np.diff(time)))
    window = max(5, 2 * round(_SMOOTHING / period / 2) + 1)
    grid = np.arange(max(window, round(time[-1] / period) + 1)) * period
    even = [np.interp(grid, time, column) for column in positions.T]
    derivatives = (savgol_filter(even, window, 3, deriv=order, delta=period) for order in range(3))
    return [np.stack([np.interp(wanted, grid, row) for row in rows], axis=1) for rows in derivatives]
