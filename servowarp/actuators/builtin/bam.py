"""The BAM servo on a robot: the law gives the torque, and MuJoCo's solver does the sticking."""

from collections.abc import Callable, Sequence
from typing import Literal

import mujoco
import numpy as np
import warp as wp

from servowarp.actuators.base import Actuator, Bus
from servowarp.actuators.battery import Battery
from servowarp.actuators.builtin import bam_kernel as bam_kernels
from servowarp.actuators.builtin.servo_config import ServoConfig
from servowarp.actuators.mjcf import friction_row
from servowarp.actuators.mjcf.joints import Joint, motor_of, replace_passive_terms
from servowarp.actuators.mjcf.stability import check_stable
from servowarp.actuators.pipeline import whole_steps
from servowarp.errors import ServowarpError
from servowarp.law.step import pack_servos
from servowarp.ranges import NonNegativeRanged, Range, as_range
from servowarp.runtime.kernels import bind_worlds
from servowarp.runtime.simd import group_arguments, thread_per_joint
from servowarp.runtime.threads import in_turn

_DATA_FIELDS = ("qacc", "qfrc_smooth", "qfrc_actuator", "qfrc_constraint", "actuator_velocity", "ctrl")


class Bam(ServoConfig):
    """A measured servo: firmware loop, DC motor, and gearbox friction that depends on load and speed."""

    type: Literal["bam"] = "bam"
    friction_scale: NonNegativeRanged = 1.0
    """Times the dry friction budget. A range is drawn each episode."""
    ensemble: Literal["world", "episode"] | None = None
    """Draw each world's servo from the ensemble in its file, once or at every reset."""
    stiff_friction: bool = True
    """False keeps the XML's soft friction constraint, under which a held joint creeps much faster."""

    def build(self, joints: Sequence[Joint], battery: Battery) -> Actuator:
        return BamActuator(self, joints, battery)


class BamActuator(Actuator):
    """`kp`, `damping_scale` and `friction_scale` are (worlds, joints) arrays that may be changed between steps."""

    writes: tuple[str, ...] = ("dof_frictionloss", "dof_damping")
    reports_torque = True

    def __init__(self, config: Bam, joints: Sequence[Joint], battery: Battery) -> None:
        self._config, self._joints = config, joints
        self.servo, self._kp = config.load()
        self._members = self.servo.members() if config.ensemble else [self.servo]
        if not self._members:
            raise ServowarpError("this servo has no ensemble to draw from; `servowarp fit` writes files that do")
        if config.ensemble:
            self.writes += ("dof_armature",)
        self.usual_voltage = self.servo.firmware.voltage
        delays = [member.command_delay for member in self._members]
        self.own_delay = Range(low=min(delays), high=max(delays))
        self._top_voltage = battery.open_circuit(self.usual_voltage).high
        self._torque_limit = max(self._top_voltage * member.kt / member.R for member in self._members)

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
        friction_row.refuse_other_solves(host.model)
        gain_scale = as_range(config.gain_scale, "episode")
        self._check_stable(bus, self._kp * gain_scale.high)
        self.kp = bus.draw("gain", gain_scale, self._kp)
        self.damping_scale = bus.array(1.0)  # times the speed that the motor sees: back-EMF, or a velocity loop
        self.friction_scale = bus.draw("friction", as_range(config.friction_scale, "episode"))
        self.servos = pack_servos([member.coefficients() for member in self._members], host.real, host.device)
        self.member = wp.zeros(host.worlds, dtype=wp.int32, device=host.device)
        self.firmware_target = bus.array()
        self._mask = wp.zeros(host.worlds, dtype=wp.bool, device=host.device)
        self._reset = self._bind_reset(bus)
        self._launches = [self._bind_step(bus)]

    def _bind_reset(self, bus: Bus) -> Callable[[], None]:
        host, config = bus.host, self._config
        fields = host.per_world("dof_frictionloss"), host.per_world("dof_damping")
        rest = bus.bind(bam_kernels.rest, self._mask, self.servos, self.member, *fields)
        if not config.ensemble:
            return rest
        pick = bus.draw("member", Range(low=0, high=len(self._members), per=config.ensemble))
        own_lags = [whole_steps(member.command_delay, host.model.opt.timestep) for member in self._members]
        lags = wp.array(own_lags, dtype=wp.int32, device=host.device), config.delay is None, bus.delay_steps
        picked = self.member, host.per_world("dof_armature")
        return in_turn([bus.bind(bam_kernels.pick_member, self._mask, self.servos, pick, *lags, *picked), rest])

    def _bind_step(self, bus: Bus) -> Callable[[], None]:
        host = bus.host
        shared = group_arguments(bus)
        runs_each = 1 if thread_per_joint(host.device) else len(shared["runs"])
        damping, softness = friction_row.row_constants(host.model, bus.addresses["dof"])
        wiring = bam_kernels.Wiring.pack(
            host.real,
            host.device,
            **shared,
            runs_each=runs_each,
            outputs=bus.addresses["output"],
            steps_begun=bus.dice.counters.step,
            dt=host.model.opt.timestep,
            servos=self.servos,
            member=self.member,
            kp=self.kp,
            damping_scale=self.damping_scale,
            friction_scale=self.friction_scale,
            torque_limit=self._torque_limit,
            row_damping=damping,
            row_softness=softness,
            stillness=wp.zeros_like(bus.velocity),
            firmware_target=self.firmware_target,
            **{name: host.data(name) for name in _DATA_FIELDS},
            **{name: host.per_world(name) for name in ("dof_invweight0", "dof_frictionloss", "dof_damping")},
            **vars(bus.readouts),
        )
        grid = host.worlds, len(shared["runs"]) // runs_each
        return bind_worlds(bam_kernels.step, grid, wiring, device=host.device, threads=host.threads)

    def _check_stable(self, bus: Bus, kp: float) -> None:
        ones = np.ones(len(self._joints))
        check_stable(
            bus.host.model,
            bus.addresses["dof"],
            stiffness=ones * max(member.stiffness(kp, self._top_voltage) for member in self._members),
            # At the current limit a voltage servo loses its back-EMF damping, never gains more.
            explicit_damping=max(member.motor_damping(kp) for member in self._members),
            implicit_damping=0.0,
            armature=min(member.armature for member in self._members) * as_range(self._config.armature_scale).low,
        )

    def reset(self, mask: wp.array) -> None:
        wp.copy(self._mask, mask)
        self._reset()

    def step(self) -> None:
        for launch in self._launches:
            launch()

    def launches(self) -> Sequence[Callable[[], None]]:
        return self._launches
