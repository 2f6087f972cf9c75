"""What mjlab sees: one `Actuator` per config. An entity's actuators share one `EntityDrive`, which does the work."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import mujoco
import torch
import warp as wp
from mjlab.actuator.actuator import Actuator

from servowarp.actuators.base import Readouts
from servowarp.actuators.condition import Condition, read_condition
from servowarp.actuators.mjcf.backlash import is_play
from servowarp.actuators.mjcf.joints import motor_of
from servowarp.errors import ServowarpError
from servowarp.integrations.mjlab.entity_drive import EntityDrive, Member
from servowarp.sim.health import Health, target_health

Worlds = torch.Tensor | slice


class ServoActuator(Actuator):
    def __init__(self, cfg: Any, entity: Any, target_ids: list[int], target_names: list[str]) -> None:
        super().__init__(cfg, entity, target_ids, target_names)
        first = next((other for other in entity.actuators if isinstance(other, ServoActuator)), None)
        self._leads = first is None
        self.shared: EntityDrive = first.shared if first else EntityDrive(entity)
        self.rig = self.shared  # its released name
        self._member = Member(cfg, target_ids, cfg.actuators_for(target_names))
        self.shared.add(self._member)
        self._unscaled: dict[tuple[int, str], torch.Tensor] = {}

    @property
    def command_field(self) -> str:
        return "position"

    def edit_spec(self, spec: mujoco.MjSpec, target_names: list[str]) -> None:
        """mjlab calls this for all joints at once, or joint by joint in the order that it wants the actuators."""
        joints = {joint.name for joint in spec.joints}
        target_names = [name for name in target_names if not is_play(name, joints)]
        if not target_names:
            return
        for name in target_names:
            try:
                motor = motor_of(spec, name)
            except StopIteration:
                motor = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            self._mjs_actuators.append(motor)
        self._member.joints += target_names
        self.shared.prepare_if_complete(spec)

    def initialize(self, mj_model: mujoco.MjModel, model: Any, data: Any, device: str) -> None:
        super().initialize(mj_model, model, data, device)
        if self._leads:
            self.shared.start(mj_model, model)

    @cached_property
    def _ctrl(self) -> Callable[[], torch.Tensor]:
        return self.shared.ctrl_reader(self.global_ctrl_ids)

    def _init_delay_buffer(self, num_envs: int, device: str) -> None:
        """The delay line is part of our first kernel."""

    def get_command(self, data: Any) -> None:
        """The kernels read the state in place; gathering it would cost more than they do."""

    def compute(self, cmd: Any) -> torch.Tensor:
        if self._leads:
            self.shared.step()
        return self._ctrl()

    def reset(self, env_ids: Worlds | None = None) -> None:
        if self._leads:
            self.shared.reset(slice(None) if env_ids is None else env_ids)

    @property
    def readouts(self) -> Readouts:
        """Warp arrays over all of the entity's servo joints, in the order of `shared.joint_names`."""
        return self.shared.drive.readouts

    def condition(self) -> Condition:
        """Temperatures, charge, and what has shut down, tripped or cut off. Its joints are those of `readouts`."""
        return read_condition(self.shared.drive)

    def health(self) -> Health:
        """Which worlds got a NaN target in this episode, and held the last one."""
        return target_health(self.shared.drive)

    def set_lags(self, lags: torch.Tensor, env_ids: Worlds | None = None) -> None:
        """As in mjlab, the lags last until they are next drawn."""
        if self._member.held_lag:
            self._member.held_lag.set(lags, slice(None) if env_ids is None else env_ids)

    def set_gains(
        self, env_ids: Worlds, kp_scale: torch.Tensor | None = None, kd_scale: torch.Tensor | None = None
    ) -> None:
        """Scale the gain and the back-EMF damping. A scale is (worlds, 1), or (worlds, this actuator's joints)."""
        if kp_scale is not None:
            self._scale(env_ids, kp_scale, ["kp"], "gain_scale")
        if kd_scale is not None:
            self._scale(env_ids, kd_scale, ["damping_scale", "kv"])

    def reset_gains(self, env_ids: Worlds) -> None:
        for (index, name), unscaled in self._unscaled.items():
            if name != "friction_scale":
                wp.to_torch(getattr(self.shared.drive.plan.groups[index].actuator, name))[env_ids] = unscaled

    def set_friction_scale(self, env_ids: Worlds, scale: torch.Tensor) -> None:
        """Scale the dry friction budget, shaped as in `set_gains`."""
        self._scale(env_ids, scale, ["friction_scale"], "friction_scale")

    def _scale(self, env_ids: Worlds, scale: Any, arrays: list[str], setting: str = "") -> None:
        """Always from the first values, so that nothing compounds."""
        for index, joints in self._member.groups.items():
            group = self.shared.drive.plan.groups[index]
            name = next((name for name in arrays if hasattr(group.actuator, name)), None)
            if name is None:
                raise ServowarpError(f"{type(group.config).__name__} has no {arrays[0]} to scale")
            if not isinstance(getattr(group.config, setting, 1.0), float):
                raise ServowarpError(f"{setting} is a range, whose next draw would overwrite this; use only one")
            live = wp.to_torch(getattr(group.actuator, name))
            unscaled = self._unscaled.setdefault((index, name), live[0].clone())
            factor = torch.as_tensor(scale, dtype=live.dtype, device=live.device)
            if factor.ndim == 1:
                factor = factor[:, None]
            live[env_ids] = unscaled * (factor[:, joints] if factor.ndim and factor.shape[1] > 1 else factor)
