"""A servo as a default class of MuJoCo's own actuators, `position` or `dcmotor`."""

import math
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

import mujoco

from servowarp.actuators.mjcf.friction_row import stiffen
from servowarp.actuators.pipeline import whole_steps
from servowarp.servos.servo import Servo

Kind = Literal["position", "dcmotor"]


@dataclass(frozen=True)
class Native:
    """`parameters` are the free ones: what a fit may move."""

    kind: Kind
    servo: Servo
    kp: float
    voltage: float
    timestep: float

    def derived(self) -> dict[str, float]:
        """The parameters that follow from the law at no load."""
        servo = self.servo
        parameters = {
            "stiffness": servo.stiffness(self.kp, self.voltage),
            "damping": servo.friction_viscous,
            "frictionloss": servo.friction_base,
            "armature": servo.armature,
        }
        if self.kind == "position":
            parameters["torque_limit"] = servo.stall_torque(self.voltage)
            if servo.firmware.control == "voltage":  # back-EMF goes on acting while the PWM is saturated
                parameters["damping"] += servo.motor_damping(self.kp)
        return parameters

    def mjcf(self, parameters: dict[str, float], name: str) -> str:
        """A `<default>` element that holds the class `name`."""
        stiff = mujoco.MjSpec().worldbody.add_body().add_joint()
        stiffen(stiff, self.timestep)
        joint = {key: [parameters[key]] for key in ("armature", "damping", "frictionloss")}
        joint |= {"solreffriction": list(stiff.solref_friction), "solimpfriction": list(stiff.solimp_friction)}
        actuator = self._position(parameters) if self.kind == "position" else self._dcmotor(parameters)
        if lag := whole_steps(self.servo.command_delay, self.timestep):
            actuator |= {"delay": [lag * self.timestep], "nsample": [lag + 1]}

        root = ElementTree.Element("default")
        servo_class = ElementTree.SubElement(root, "default", {"class": name})
        ElementTree.SubElement(servo_class, "joint", _spell(joint))
        ElementTree.SubElement(
            servo_class, self.kind, {"input": "pos"} if self.kind == "dcmotor" else {}, **_spell(actuator)
        )
        ElementTree.indent(root, level=1)
        return ElementTree.tostring(root, encoding="unicode")

    def _position(self, parameters: dict[str, float]) -> dict[str, list[float]]:
        velocity_loop = self.servo.motor_damping(self.kp) * (self.servo.firmware.control == "current")
        limit = parameters["torque_limit"]
        return {"kp": [parameters["stiffness"]], "kv": [velocity_loop], "forcerange": [-limit, limit]}

    def _dcmotor(self, parameters: dict[str, float]) -> dict[str, list[float]]:
        """Its controller cancels back-EMF, so a voltage servo asks for it back as damping. 0 is no limit."""
        servo = self.servo
        current, slew = (servo.parameters()[name] for name in ("current_limit", "max_velocity"))
        gains = [parameters["stiffness"], 0, servo.motor_damping(self.kp)]
        return {
            "motorconst": [servo.kt, servo.kt],
            "resistance": [servo.R],
            "saturation": [0, current if math.isfinite(current) else 0, 0],
            "controller": [*gains, slew if math.isfinite(slew) else 0, 0, self.voltage * servo.firmware.max_pwm],
        }


def _spell(attributes: dict[str, list[float]]) -> dict[str, str]:
    return {name: " ".join(f"{value:.5g}" for value in values) for name, values in attributes.items()}


def has_dcmotor() -> bool:
    """Whether this MuJoCo's `dcmotor` takes a position input, with its gains in torque."""
    try:
        mujoco.MjSpec.from_string(
            '<mujoco><default><dcmotor input="pos" motorconst="1" resistance="1"/></default></mujoco>'
        )
    except ValueError:
        return False
    return True
