"""The BAM servo on a robot: the law gives the torque, and MuJoCo's solver does the sticking."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import mujoco
import numpy as np
import warp as wp
from pydantic import model_validator

from servowarp.actuators.base import Actuator, Bus
from servowarp.actuators.battery import Battery
from servowarp.actuators.builtin import bam_kernel
from servowarp.actuators.builtin.servo_config import ServoConfig
from servowarp.actuators.mjcf import friction_row
from servowarp.actuators.mjcf.joints import Joint, motor_of, replace_passive_terms
from servowarp.actuators.mjcf.stability import check_stable
from servowarp.actuators.pipeline import whole_steps
from servowarp.errors import ServowarpError
from servowarp.law.types import state_of
from servowarp.ranges import NonNegativeRanged, Range, as_range
from servowarp.runtime.tables import Table
from servowarp.runtime.threads import Launch, in_turn
from servowarp.servos import linear
from servowarp.servos.cautions import cautions, log_once
from servowarp.servos.parameters import OFF, RIG_TERMS, names_of, terms_in_use

_OUTSIDE_THE_STEP = RIG_TERMS | {"delay", "backlash"}  # those two are in the command pipeline and in the model


class Bam(ServoConfig):
    """A measured servo: firmware loop, DC motor, and gearbox friction that depends on load and speed."""

    type: Literal["bam"] = "bam"
    friction_scale: NonNegativeRanged = 1.0
    """Times the dry friction budget. A range is drawn each episode."""
    ensemble: Literal["world", "episode"] | None = None
    """Draw each world's servo from the ensemble in its file, once or at every reset."""
    ensemble_per_joint: bool = False
    """Each joint draws a servo of its own, as units of one make differ."""
    stiff_friction: bool = True
    """False keeps the XML's soft friction constraint, under which a held joint creeps much faster."""

    @model_validator(mode="after")
    def _check_ensemble(self) -> Self:
        if self.ensemble_per_joint and not self.ensemble:
            raise ValueError('ensemble_per_joint needs `ensemble` to say when to draw: "world" or "episode"')
        return self

    def build(self, joints: Sequence[Joint], battery: Battery) -> Actuator:
        return BamActuator(self, joints, battery)


class BamActuator(Actuator):
    """`kp`, `damping_scale` and `friction_scale` are (worlds, joints) arrays that may be changed between steps."""

    writes: tuple[str, ...] = ("dof_frictionloss", "dof_damping")
    reports_torque = True

    def __init__(self, config: Bam, joints: Sequence[Joint], battery: Battery) -> None:
        self._config, self._joints = config, joints
        self.servo, self._kp = config.load()
        members = self.servo.members() if config.ensemble else [self.servo]
        if not members:
            raise ServowarpError("this servo has no ensemble to draw from; `servowarp fit` writes files that do")
        if config.ensemble:
            self.writes += ("dof_armature",)
        rows = [member.parameters() for member in members]
        self._members = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        self.usual_voltage = self.servo.firmware.voltage
        delays = self._members["command_delay"]
        self.own_delay = Range(low=delays.min(), high=delays.max())
        self.own_backlash = self.servo.backlash or 0.0
        supply = battery.open_circuit(self.usual_voltage)
        log_once(cautions(self.servo, supply.low, supply.high))
        self._top_voltage = supply.high
        self._torque_limit = float(linear.torque_limit(self._members, self._top_voltage).max())

    def prepare(self, spec: mujoco.MjSpec) -> None:
        for name in (joint.name for joint in self._joints):
            replace_passive_terms(spec, name, armature=self.servo.armature, damping=self.servo.friction_viscous)
            motor, joint = motor_of(spec, name), spec.joint(name)
            motor.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
            motor.forcerange = -self._torque_limit, self._torque_limit
            joint.actgravcomp = False
            # Above zero, so that engines size their buffers for the row.
            joint.frictionloss = max(self.servo.friction_base, 1e-9)
            if self._config.stiff_friction:
                friction_row.stiffen(joint, spec.option.timestep)

    def allocate(self, bus: Bus) -> None:
        host, config = bus.host, self._config
        self._bus = bus
        friction_row.refuse_other_solves(host.model)
        gain_scale, friction_scale = as_range(config.gain_scale, "episode"), as_range(config.friction_scale, "episode")
        members = {name: values[:, None] for name, values in self._members.items()}
        armature = members["armature"] * as_range(config.armature_scale).low
        self.check_parameters(members | {"firmware_kp": np.array(self._kp * gain_scale.high), "armature": armature})

        self.kp, self.damping_scale = bus.draw("gain", gain_scale, self._kp), bus.array(1.0)
        self.friction_scale = bus.draw("friction", friction_scale)
        # These differ from world to world even where the servos do not, so they lie outside the table.
        self._own = {"firmware_kp": self.kp, "damping_scale": self.damping_scale, "friction_scale": self.friction_scale}
        terms = terms_in_use(self._members) - _OUTSIDE_THE_STEP
        fields = tuple(name for name in names_of(terms) if name not in self._own)
        self.table = Table(fields, bus.shape, host.real, host.device)
        first = {name: values[0] for name, values in self._members.items()}
        self.table.fill(OFF | first | {"torque_limit": self._torque_limit})
        self._rows = wp.array(np.arange(host.worlds) * bool(config.ensemble), dtype=wp.int32, device=host.device)
        self.state = Table(state_of(fields), bus.shape, host.real, host.device)
        self.states = {name: self.state[name] for name in self.state.fields}
        self.parameters = {name: self.table[name] for name in fields} | self._own
        self.firmware_target = self.state["firmware_target"]
        self._has_own_limit = np.full(bus.shape, self.servo.torque_limit is not None)
        self._varied = [name for name in fields if name in self._members and len(set(self._members[name])) > 1]
        drawn = dict.fromkeys([*self._varied, "armature"] if config.ensemble else [], "ensemble")
        if config.ensemble and config.delay is None:
            drawn["command_delay"] = "ensemble"
        if not gain_scale.is_constant:
            drawn["firmware_kp"] = "gain_scale"
        if not friction_scale.is_constant:
            drawn["friction_scale"] = "friction_scale"
        self.drawn = drawn

        self._mask = wp.zeros(host.worlds, dtype=wp.bool, device=host.device)
        friction = self.parameters["friction_base"], self.parameters["friction_viscous"]
        rest = bus.bind(bam_kernel.reset_friction, self._mask, *friction, *map(host.per_world, BamActuator.writes))
        self._reset = in_turn([self._bind_ensemble(bus), rest]) if config.ensemble else rest
        self._step = self._bind_step(bus)

    def _bind_ensemble(self, bus: Bus) -> Launch:
        host, config, members = bus.host, self._config, self._members
        count = len(members["kt"])
        span = Range(low=0, high=count, per=config.ensemble, independent=config.ensemble_per_joint)

        def array(values: Any, dtype: Any = host.real) -> wp.array:
            return wp.array(values, dtype=dtype, device=host.device)

        return bus.bind(
            bam_kernel.take_member,
            self._mask,
            bus.draw("member", span),
            array(np.stack([members.get(name, np.zeros(count)) for name in self.table.fields], axis=1)),
            array([self.table.fields.index(name) for name in self._varied], wp.int32),
            array(members["armature"]),
            array([whole_steps(delay, host.model.opt.timestep) for delay in members["command_delay"]], wp.int32),
            config.delay is None,
            self.table.array,
            host.per_world("dof_armature"),
            bus.delay_steps,
        )

    def _bind_step(self, bus: Bus) -> Launch:
        host = bus.host
        damping, softness = friction_row.row_constants(host.model, bus.addresses["dof"])
        # Asking the host for a field gives every world a copy of it.
        armature = host.per_world("dof_armature") if "inertial_load" in self.table.fields else bus.array()
        return bus.bind_spans(
            bam_kernel.step_kernel(host.real, self.table.fields),
            bam_kernel.BamArrays,
            outputs=bus.addresses["output"],
            parameters=self.table.array,
            rows=self._rows,
            **self._own,
            viscous_field=self.table.fields.index("friction_viscous"),
            opening_sag=wp.zeros_like(bus.position) if bus.opening_sag is None else bus.opening_sag,
            steps_begun=bus.random.counters.step,
            dt=host.model.opt.timestep,
            row_damping=damping,
            row_softness=softness,
            state=self.state.array,
            external_torque=bus.array(),
            dof_armature=armature,
            **{name: host.data(name) for name in bam_kernel.DATA_FIELDS},
            **{name: host.per_world(name) for name in bam_kernel.MODEL_FIELDS},
            **vars(bus.readouts),
        )

    def check_parameters(self, values: Mapping[str, np.ndarray]) -> None:
        servo = OFF | dict(values)
        damping = linear.motor_damping(servo, servo["firmware_kp"]) + linear.derivative_damping(
            servo, self._top_voltage
        )
        check_stable(
            self._bus.host.model,
            self._bus.addresses["dof"],
            stiffness=linear.stiffness(servo, servo["firmware_kp"], self._top_voltage),
            # At the current limit a voltage servo loses its back-EMF damping, never gains more.
            explicit_damping=damping * servo["damping_scale"],
            joint_damping=servo["friction_viscous"],
            armature=servo["armature"],
        )

    def write_parameters(self, values: Mapping[str, np.ndarray], chosen: np.ndarray) -> None:
        """The torque limit follows kt and R, unless it has been set itself."""
        before = self.parameters["kt"].numpy() / self.parameters["R"].numpy()
        super().write_parameters(values, chosen)
        self._rows.assign(np.arange(len(chosen), dtype=np.int32))
        self._has_own_limit |= chosen & ("torque_limit" in values)
        kt, resistance, limit = (self.parameters[name].numpy() for name in ("kt", "R", "torque_limit"))
        super().write_parameters({"torque_limit": limit * (kt / resistance / before)}, chosen & ~self._has_own_limit)
        if self.parameters["torque_limit"].numpy().max() > self._torque_limit * (1 + 1e-6):
            # The law clips for itself, and the engine must not clip sooner.
            forcerange = self._bus.host.per_world("actuator_forcerange")
            ends = forcerange.numpy().reshape(len(chosen), -1, 2).copy()
            ends[:, self._bus.addresses["output"]] = -mujoco.mjMAXVAL, mujoco.mjMAXVAL
            forcerange.assign(ends.reshape(forcerange.shape))

    def reset(self, mask: wp.array) -> None:
        wp.copy(self._mask, mask)
        self._reset()

    @property
    def step(self) -> Launch:
        return self._step
