"""The fair baseline: an ideal PD with a real servo's stiffness, damping and torque limit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import mujoco

from servowarp.actuators.base import Actuator
from servowarp.actuators.battery import Battery
from servowarp.actuators.builtin.pd import PDActuator
from servowarp.actuators.builtin.servo_config import ServoConfig
from servowarp.actuators.mjcf.joints import Joint, replace_passive_terms
from servowarp.servos import linear
from servowarp.servos.cautions import cautions, log_once


class MatchedPD(ServoConfig):
    """The servo's linear part, at the middle of the battery's range.

    It takes the servo's armature and viscous friction, and keeps the XML's dry friction. It has no sag,
    no speed-dependent torque limit, and no delay unless `delay` is given.
    """

    type: Literal["matched_pd"] = "matched_pd"

    def build(self, joints: Sequence[Joint], battery: Battery) -> Actuator:
        return _MatchedActuator(self, joints, battery)


class _MatchedActuator(PDActuator):
    def __init__(self, config: MatchedPD, joints: Sequence[Joint], battery: Battery) -> None:
        self._servo, kp = config.load()
        supply = battery.open_circuit(self._servo.firmware.voltage)
        log_once(cautions(self._servo, supply.low, supply.high))
        voltage = supply.middle
        stiffness, damping = self._servo.stiffness(kp, voltage), self._servo.motor_damping(kp)
        damping += float(linear.derivative_damping(self._servo.parameters(), voltage))
        limit = self._servo.stall_torque(voltage)
        matched = [replace(j, kp=stiffness, kv=damping, force_range=(-limit, limit), delay=0.0) for j in joints]
        super().__init__(config, matched)

    def prepare(self, spec: mujoco.MjSpec) -> None:
        for joint in self._joints:
            replace_passive_terms(spec, joint.name, armature=self._servo.armature, damping=self._servo.friction_viscous)
