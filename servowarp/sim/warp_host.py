"""Somebody else's MuJoCo Warp model and data, as a `Host`."""

import mujoco
import mujoco_warp as mjw
import warp as wp

from servowarp.sim.mjwarp_engine import expand_field, flatten

# What `set_const_0` derives from armature. Left shared, every world would get the first one's.
CONSTANTS = ("body_invweight0", "dof_invweight0", "tendon_invweight0", "actuator_acc0")


class WarpHost:
    real, threads = wp.float32, 1

    def __init__(self, model: mujoco.MjModel, warp_model: mjw.Model, warp_data: mjw.Data) -> None:
        self.model, self.warp_model, self.warp_data = model, warp_model, warp_data
        self.worlds, self.device = warp_data.nworld, warp_data.qpos.device
        self.fields: dict[str, wp.array] = {}
        """The model's arrays that launches point at."""

    def data(self, name: str) -> wp.array:
        return flatten(getattr(self.warp_data, name))

    def per_world(self, name: str) -> wp.array:
        if name not in self.fields:
            self._expand(name)
            self.fields[name] = getattr(self.warp_model, name)
        return flatten(self.fields[name])

    def _expand(self, name: str) -> None:
        expand_field(self.warp_model, name, self.worlds)

    def replaced_fields(self) -> list[str]:
        """The fields whose arrays the owner has swapped since: the physics no longer reads what we write."""
        return [name for name, array in self.fields.items() if getattr(self.warp_model, name) is not array]

    def expand_constants(self) -> None:
        for name in CONSTANTS:
            self.per_world(name)
        expand_field(self.warp_model.stat, "meaninertia", self.worlds)

    def update_constants(self) -> None:
        with wp.ScopedDevice(self.device):
            mjw.set_const_0(self.warp_model, self.warp_data)
