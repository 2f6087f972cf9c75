"""An actuator between PD and BAM, with each of the servo's ingredients switched on or off."""

from collections.abc import Sequence
from typing import Literal

import mujoco
import warp as wp

from servowarp.actuators.base import Actuator, Bus, Slots
from servowarp.actuators.battery import Battery
from servowarp.actuators.builtin.bam import Bam, BamActuator
from servowarp.actuators.builtin.pd import PD, is_implicit, position_servo
from servowarp.actuators.mjcf.joints import Joint, motor_of
from servowarp.law.step import Servos, drive_motor
from servowarp.runtime.kernels import Ints1D, Real, Reals, kernel


class Hybrid(Bam):
    """With all three off it is `pd`, and with all on it is `Bam`. Sag and delay are switched in their own settings."""

    type: Literal["hybrid"] = "hybrid"  # type: ignore[assignment]
    pd: PD
    stiffness: bool
    """The servo's, or the PD's kp."""
    motor: bool
    """Voltage, current and rate limits with back-EMF, or the PD's kv and torque limit."""
    friction: bool
    """The gearbox's friction and inertia, or the XML's."""

    def build(self, joints: Sequence[Joint], battery: Battery) -> Actuator:
        return _HybridActuator(self, [self.pd.override(joint) for joint in joints], battery)


@kernel
def _replace_terms(
    slots: Slots,
    servos: Servos,
    member: Ints1D,
    firmware_kp: Reals,
    firmware_target: Reals,
    torque_limit: Real,
    ideal: Reals,  # per joint: kp, kv, least and most torque, damping, frictionloss
    stiffness: bool,
    motor: bool,
    friction: bool,
    implicit: bool,
    command: Reals,
    position: Reals,
    velocity: Reals,
    voltage: Reals,
    open_circuit: Reals,
    # In and out:
    ctrl: Reals,
    dof_frictionloss: Reals,
    dof_damping: Reals,
    torque_out: Reals,
    duty_out: Reals,
    current_out: Reals,
) -> None:
    """Runs after the BAM kernel, and overwrites what is switched off."""
    world, joint = wp.tid()
    slot = slots[joint]
    servo = servos[member[world]]
    volts = voltage[world, slot.column]
    speed = velocity[world, slot.column]
    sag = volts / open_circuit[world, slot.column]
    per_gain = servo.error_gain * servo.kt * volts / servo.R  # N·m/rad for each unit of firmware kp
    kp = wp.where(stiffness, firmware_kp[world, joint] * per_gain, ideal[joint, 0] * sag)
    if not friction:
        dof_damping[world, slot.dof] = ideal[joint, 4]
        dof_frictionloss[world, slot.dof] = ideal[joint, 5]

    if motor:
        lead = firmware_target[world, joint] - position[world, slot.column]
        wanted, duty, _amps, _limited = drive_motor(servo, kp / per_gain, lead, speed, volts, True)
        ctrl[world, slot.ctrl] = wp.clamp(wanted, -torque_limit, torque_limit)
        torque_out[world, slot.column] = ctrl[world, slot.ctrl]
        duty_out[world, slot.column] = duty
    else:
        error = command[world, slot.column] - position[world, slot.column]
        low = ideal[joint, 2] * sag
        high = ideal[joint, 3] * sag
        torque, control, damping, _clipped = position_servo(kp, ideal[joint, 1], error, speed, low, high, implicit)
        ctrl[world, slot.ctrl] = control
        dof_damping[world, slot.dof] = dof_damping[world, slot.dof] + damping
        torque_out[world, slot.column] = torque
        duty_out[world, slot.column] = (servo.R * torque / servo.kt + servo.kt * speed) / volts
    current_out[world, slot.column] = torque_out[world, slot.column] / servo.kt


class _HybridActuator(BamActuator):
    def __init__(self, config: Hybrid, joints: Sequence[Joint], battery: Battery) -> None:
        super().__init__(config, joints, battery)
        self._switches = config.stiffness, config.motor, config.friction

    def prepare(self, spec: mujoco.MjSpec) -> None:
        if self._switches[2]:
            super().prepare(spec)
        for joint in self._joints:  # the kernel clips
            motor_of(spec, joint.name).forcelimited = mujoco.mjtLimited.mjLIMITED_FALSE

    def allocate(self, bus: Bus) -> None:
        super().allocate(bus)
        host, readouts = bus.host, bus.readouts
        ideal = [(j.kp, j.kv, *j.force_range, j.damping, j.frictionloss) for j in self._joints]
        replace_terms = bus.bind(
            _replace_terms,
            *(self.servos, self.member, self.kp, self.firmware_target, host.real(self._torque_limit)),
            wp.array(ideal, dtype=host.real, device=host.device),
            *self._switches,
            is_implicit(host.model),
            *(bus.command, bus.position, bus.velocity, readouts.voltage, bus.open_circuit),
            *(host.data("ctrl"), host.per_world("dof_frictionloss"), host.per_world("dof_damping")),
            *(readouts.torque, readouts.duty, readouts.current),
        )
        self._launches.append(replace_terms)
