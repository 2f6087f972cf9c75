"""Saving and restoring one C MuJoCo world that the user steps."""

import copy
from typing import Any

import mujoco

from servowarp.actuators.model_fields import physical_fields


class PlainSnapshots:
    """The model's parameters are saved with the data, since servos and the user's randomisation write them."""

    model: mujoco.MjModel
    state: mujoco.MjData

    def snapshot(self) -> dict[str, Any]:
        fields = {name: field.copy() for name, field in physical_fields(self.model).items() if field.flags.writeable}
        return {"data": copy.copy(self.state), "model": fields, "meaninertia": self.model.stat.meaninertia}

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name, values in snapshot["model"].items():
            getattr(self.model, name)[...] = values
        self.model.stat.meaninertia = snapshot["meaninertia"]
        mujoco.mj_copyData(self.state, self.model, snapshot["data"])
