"""The public setter and read-out that `Sim` and attached servos share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import warp as wp

from servowarp.actuators import setter
from servowarp.actuators.condition import Condition, read_condition
from servowarp.actuators.drive import Drive
from servowarp.actuators.mjcf.joints import match_names
from servowarp.errors import ServowarpError
from servowarp.sim import arrays
from servowarp.sim.state import HasState


class HasParameters(HasState, ABC):
    drive: Drive
    joint_names: list[str]

    def condition(self) -> Condition:
        """The windings' temperatures, the battery's charge, and what has shut down, tripped or cut off."""
        return read_condition(self.drive)

    def clipped_fraction(self) -> np.ndarray:
        """(worlds, joints): the share of this episode's physics steps in which `ctrlrange` clipped the target."""
        steps = self.drive.random.counters.step.numpy()[:, None]
        return np.where(steps > 0, self.drive.pipeline.clipped_steps.numpy() / np.maximum(steps, 1), 0.0)

    def get_parameter(self, name: str) -> np.ndarray:
        """A copy, as (worlds, joints). It is NaN for the joints whose actuator has no such parameter.

        So is a delay that is drawn from a range.
        """
        return setter.get_parameter(self.drive, name)

    def set_parameters(self, worlds: Any = None, joints: str | Sequence[str] | None = None, **values: Any) -> None:
        """Set actuators' parameters by name. They act from the next step, and resets keep them.

        `worlds` is a boolean mask or indices, and `joints` whole-name patterns; None takes all. Each value is a
        number, or an array of (chosen worlds, chosen joints) in which either size may be 1.
        """
        rows, columns = self._rows(worlds), self._columns(joints)
        chosen, cells = np.zeros(self.drive.enabled.shape, dtype=bool), np.ix_(rows, np.array(columns, dtype=int))
        chosen[cells] = True
        whole = {name: np.zeros(chosen.shape) for name in values}
        for name, given in values.items():
            whole[name][cells] = arrays.to_cells(given, (len(rows), len(columns)), name)
        setter.set_parameters(self.drive, whole, chosen)
        if setter.ARMATURE in values:
            self._update_constants(np.unique(rows))

    def _rows(self, worlds: Any) -> np.ndarray:
        """In the caller's order, which is that of the values' rows."""
        mask = wp.zeros(self.drive.host.worlds, dtype=wp.bool, device="cpu")
        given = None if worlds is None else np.atleast_1d(arrays.to_numpy(worlds, "worlds"))
        if given is not None and given.ndim > 1:
            raise ServowarpError(f"worlds must be a flat list of indices or booleans, got shape {given.shape}")
        arrays.load_mask(mask, given)
        if given is None or given.dtype == bool:
            return np.flatnonzero(mask.numpy())
        if len(given) > mask.numpy().sum():
            raise ServowarpError("a world is named twice; give each index once, or a mask of booleans")
        return given.astype(int)

    def _columns(self, joints: str | Sequence[str] | None) -> list[int]:
        """In the order of the patterns, which is that of the values' columns."""
        if joints is None:
            return list(range(len(self.joint_names)))
        patterns = [joints] if isinstance(joints, str) else joints
        found = (column for each in patterns for column in match_names([each], self.joint_names, "actuated joint"))
        return list(dict.fromkeys(found))

    @abstractmethod
    def _update_constants(self, worlds: np.ndarray | None = None) -> None:
        """Recompute what the engine derives from inertia, at least in these worlds."""
