"""The ideal position PD, equal to MuJoCo's own `position` actuator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import mujoco
import numpy as np
import warp as wp

from servowarp.actuators.base import Actuator, ActuatorConfig, Bus, Slots
from servowarp.actuators.battery import Battery
from servowarp.actuators.mjcf import friction_row
from servowarp.actuators.mjcf.joints import UNLIMITED, Joint, actuators_of, motor_of, replace_passive_terms
from servowarp.actuators.mjcf.stability import check_stable
from servowarp.errors import ServowarpError
from servowarp.ranges import PositiveRanged, Range, as_range
from servowarp.runtime.kernels import (
    Flags,
    Ints1D,
    Mask,
    Real,
    Reals,
    Reals1D,
    Struct,
    func,
    kernel,
    kernel_in,
    non_negative,
)
from servowarp.runtime.simd import Spans, vectorised
from servowarp.runtime.threads import Launch, in_turn
from servowarp.settings import NonNegative, Positive


class PD(ActuatorConfig):
    """`torque = clip(kp (target - q) - kv v)`. None keeps the XML's value."""

    type: Literal["pd"] = "pd"
    kp: Positive | None = None
    """N·m/rad."""
    kv: NonNegative | None = None
    """N·m·s/rad."""
    torque_limit: Positive | None = None
    """N·m."""
    gain_scale: PositiveRanged = 1.0
    """Times kp. A range is drawn each episode."""
    armature: NonNegative | None = None
    """The joint's, kg·m²."""
    damping: NonNegative | None = None
    """The joint's, N·m·s/rad. Unlike kv it acts with torque off, and past the torque limit."""
    frictionloss: NonNegative | None = None
    """The joint's dry friction, N·m. One that is given sticks as a servo's does, where the XML's lets a joint creep."""

    def build(self, joints: Sequence[Joint], battery: Battery) -> Actuator:
        return PDActuator(self, [self.override(joint) for joint in joints])

    def override(self, joint: Joint) -> Joint:
        """The joint with this config's gains and limit in place of the XML's."""
        if self.kp is None and joint.kp is None:
            raise ServowarpError(f"joint {joint.name!r} has no position actuator in the XML; give the PD a `kp`")
        if self.kp is None and joint.has_dynamics:
            raise ServowarpError(
                f"the XML's actuator on {joint.name!r} filters its control, which the PD would drop; "
                "give the PD a `kp` to replace it, or leave that joint out of `joints`"
            )
        joint = replace(joint, kp=self.kp or joint.kp, kv=joint.kv if self.kv is None else self.kv)
        terms = {"damping": self.damping, "frictionloss": self.frictionloss}
        joint = replace(joint, **{name: value for name, value in terms.items() if value is not None})  # type: ignore[arg-type]
        if self.torque_limit is None:
            return joint
        limits = -self.torque_limit, self.torque_limit
        return replace(joint, force_range=limits, actuator_range=limits if joint.actuator_range else None)

    def set_joint_terms(self, spec: mujoco.MjSpec, name: str) -> None:
        """Put the armature, damping and friction that are given in place of the XML's."""
        replace_passive_terms(spec, name, armature=self.armature, damping=self.damping)
        if self.frictionloss is not None:
            spec.joint(name).frictionloss = self.frictionloss
            friction_row.stiffen(spec.joint(name), spec.option.timestep)


@func
def position_servo(
    kp: Real, kv: Real, error: Real, velocity: Real, low: Real, high: Real, implicit: bool
) -> tuple[Real, Real, Real, bool]:
    """(torque, ctrl, extra joint damping, saturated).

    An implicit integrator treats the native actuator's kv like joint damping, except while its force is
    clipped. Moving kv into `dof_damping` on the same terms gives the same system.
    """
    demand = kp * error - kv * velocity
    torque = wp.clamp(demand, low, high)
    saturated = demand <= low or demand >= high
    if implicit and not saturated:
        return torque, kp * error, kv, False
    return torque, torque, type(kv)(0.0), saturated


class PDArrays(Struct):
    spans: Spans
    dofs: Ints1D
    controls: Ints1D
    command: Reals
    position: Reals
    velocity: Reals
    enabled: Flags
    kp: Reals
    kv: Reals
    least_torque: Reals1D
    most_torque: Reals1D
    joint_damping: Reals
    implicit: bool
    # Out:
    ctrl: Reals
    dof_damping: Reals
    torque: Reals
    saturated: Flags


@func
def _step_joint(on: PDArrays, world: int, joint: int, column: int, implicit: bool) -> None:
    error = on.command[world, column] - on.position[world, column]
    power = type(error)(wp.where(on.enabled[world, column], 1.0, 0.0))
    kp, kv = power * on.kp[world, joint], power * on.kv[world, joint]
    torque, control, damping, saturated = position_servo(
        kp, kv, error, on.velocity[world, column], on.least_torque[joint], on.most_torque[joint], implicit
    )
    on.ctrl[world, non_negative(on.controls[joint])] = control
    on.dof_damping[world, non_negative(on.dofs[joint])] = on.joint_damping[world, joint] + damping
    on.torque[world, column] = torque
    on.saturated[world, column] = saturated


@cache
def step_kernel(real: Any) -> wp.Kernel:
    step_joints = vectorised(PDArrays, _step_joint)

    @kernel_in(real)
    def step_pd(first_world: int, on: PDArrays) -> None:
        task, index = wp.tid()
        step_joints(on, non_negative(first_world + task), on.spans[index], on.implicit)

    return step_pd


@kernel
def _reset(slots: Slots, mask: Mask, joint_damping: Reals, dof_damping: Reals) -> None:
    world, joint = wp.tid()
    if mask[world]:
        dof_damping[world, slots[joint].dof] = joint_damping[world, joint]


@kernel
def _damp_in_actuator(
    slots: Slots,
    joint_damping: Reals,
    kv_at: Ints1D,
    gears: Reals,
    joint_limits: Reals,  # for each joint: least, most
    qfrc_actuator: Reals,
    # In and out:
    dof_damping: Reals,
    biasprm: Reals,
    saturated: Flags,
) -> None:
    """Move the implicit kv from the joint into its actuator, where sensors and the joint's force limit see it."""
    world, joint = wp.tid()
    slot, gear = slots[joint], gears[world, joint]
    biasprm[world, kv_at[joint]] = (joint_damping[world, joint] - dof_damping[world, slot.dof]) / (gear * gear)
    dof_damping[world, slot.dof] = joint_damping[world, joint]
    applied = qfrc_actuator[world, slot.dof]
    if applied <= joint_limits[joint, 0] or applied >= joint_limits[joint, 1]:
        saturated[world, slot.column] = True


def is_implicit(model: mujoco.MjModel) -> bool:
    return bool(model.opt.integrator != mujoco.mjtIntegrator.mjINT_EULER)


class PDActuator(Actuator):
    """`kp`, `kv` and `joint_damping` are (worlds, joints) arrays that may be changed between steps."""

    writes = ("dof_damping",)
    reports_torque = True

    def __init__(self, config: Any, joints: Sequence[Joint]) -> None:
        self._config, self._joints = config, joints
        self.joint_delays = [joint.delay for joint in joints]
        self.own_delay = Range(low=min(self.joint_delays), high=max(self.joint_delays))
        # Where the model tells an actuator's force from its joint's, MuJoCo has to apply the gear, kv and joint limit.
        self._in_actuator = isinstance(config, PD) and any(joint.actuator_range for joint in joints)
        self.reports_torque = not self._in_actuator

    def prepare(self, spec: mujoco.MjSpec) -> None:
        for joint in self._joints:
            self._config.set_joint_terms(spec, joint.name)
            if self._in_actuator:
                motor, hinge = motor_of(spec, joint.name), spec.joint(joint.name)
                motor.armature, motor.damping = motor.armature / joint.gear**2, motor.damping / joint.gear**2
                motor.gear[0], motor.gainprm[0] = joint.gear, 1 / joint.gear  # `ctrl` stays the joint's torque
                motor.biastype = mujoco.mjtBias.mjBIAS_AFFINE
                motor.biasprm[:3] = 0.0
                if joint.joint_range != UNLIMITED and self._config.torque_limit is None:
                    hinge.actfrclimited = mujoco.mjtLimited.mjLIMITED_TRUE

    def allocate(self, bus: Bus) -> None:
        host, dofs = bus.host, bus.addresses["dof"]
        self._bus = bus
        kp, kv = np.array([[joint.kp, joint.kv] for joint in self._joints]).T
        gain_scale, damping = as_range(self._config.gain_scale, "episode"), host.model.dof_damping[dofs]
        armature = host.model.dof_armature[dofs] * as_range(self._config.armature_scale).low
        self.check_parameters({"kp": kp * gain_scale.high, "kv": kv, "joint_damping": damping, "armature": armature})
        self.kp, self.kv, self.joint_damping = bus.draw("gain", gain_scale, kp), bus.array(kv), bus.array(damping)
        self.parameters = {"kp": self.kp, "kv": self.kv, "joint_damping": self.joint_damping}
        self.drawn = {} if gain_scale.is_constant else {"kp": "gain_scale"}
        self._mask = wp.zeros(host.worlds, dtype=wp.bool, device=host.device)
        self._reset = bus.bind(_reset, self._mask, self.joint_damping, host.per_world("dof_damping"))
        limits = [(self._in_actuator and joint.actuator_range) or joint.force_range for joint in self._joints]
        least, most = np.array(limits).T
        self._step = bus.bind_spans(
            step_kernel(host.real),
            PDArrays,
            **self.parameters,
            least_torque=least,
            most_torque=most,
            implicit=is_implicit(host.model),
            ctrl=host.data("ctrl"),
            dof_damping=host.per_world("dof_damping"),
            torque=bus.readouts.torque,
            saturated=bus.readouts.saturated,
        )
        if self._in_actuator:
            self._step = in_turn([self._step, self._bind_actuator_damping(bus)])

    def _bind_actuator_damping(self, bus: Bus) -> Launch:
        host, model = bus.host, bus.host.model
        joints = model.dof_jntid[bus.addresses["dof"]]
        kv_at = [actuators_of(model, joint)[0] * mujoco.mjNBIAS + 2 for joint in joints]
        limits = np.where(model.jnt_actfrclimited[joints, None], model.jnt_actfrcrange[joints], UNLIMITED)
        return bus.bind(
            _damp_in_actuator,
            self.joint_damping,
            wp.array(kv_at, dtype=wp.int32, device=host.device),
            bus.array([joint.gear for joint in self._joints]),
            wp.array(limits, dtype=host.real, device=host.device),
            host.data("qfrc_actuator"),
            host.per_world("dof_damping"),
            host.per_world("actuator_biasprm"),
            bus.readouts.saturated,
        )

    def check_parameters(self, values: Mapping[str, np.ndarray]) -> None:
        model = self._bus.host.model
        check_stable(
            model,
            self._bus.addresses["dof"],
            stiffness=values["kp"],
            explicit_damping=values["kv"] * (not is_implicit(model)),
            implicit_damping=values["kv"] * is_implicit(model),
            joint_damping=values["joint_damping"],
            armature=values["armature"],
        )

    def reset(self, mask: wp.array) -> None:
        wp.copy(self._mask, mask)
        self._reset()

    @property
    def step(self) -> Launch:
        return self._step
