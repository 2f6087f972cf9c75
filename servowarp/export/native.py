"""A servo as a default class of MuJoCo's own actuators, `position` or `dcmotor`."""

import math
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

import mujoco

from servowarp.actuators.mjcf.friction_row import stiffen
from servowarp.actuators.pipeline import whole_steps
from servowarp.servos import linear
from servowarp.servos.parameters import BAM_TERMS, RIG_TERMS, terms_in_use
from servowarp.servos.servo import Servo

Kind = Literal["position", "dcmotor"]

_KEPT = BAM_TERMS | RIG_TERMS | {"gain_offset", "derivative", "pwm_limit"}


@dataclass(frozen=True)
class Native:
    """`parameters` are the free ones: what a fit may move."""

    kind: Kind
    servo: Servo
    kp: float
    voltage: float
    timestep: float
    stateful: bool = False
    """Keep the delay and the speed limit. MuJoCo starts both from a target of 0, so a joint elsewhere jerks."""

    def derived(self) -> dict[str, float]:
        """The parameters that follow from the law at no load."""
        servo = self.servo
        parameters = {
            "stiffness": servo.stiffness(self.kp, self.voltage),
            "damping": servo.friction_viscous,
            "frictionloss": servo.friction_base,
            "armature": servo.armature,
        }
        # The firmware's D acts on the error, and MuJoCo's on the speed alone. So the fit may want less of it.
        if derivative := float(linear.derivative_damping(servo.parameters(), self.voltage)):
            parameters["derivative"] = derivative
        if self.kind == "dcmotor" and servo.firmware_ki:
            per_gain = servo.replace(gain_offset=None).stiffness(1.0, self.voltage)
            parameters["integral"] = per_gain * servo.firmware_ki * servo.integral_rate
        if self.kind == "position":
            parameters["torque_limit"] = servo.stall_torque(self.voltage)
            if servo.firmware.control == "voltage":  # back-EMF goes on acting while the PWM is saturated
                parameters["damping"] += servo.motor_damping(self.kp)
        return parameters

    def left_out(self) -> list[str]:
        """The servo's terms that this actuator lacks, apart from how friction varies."""
        own = self.servo.parameters()
        terms = set(terms_in_use(own) - _KEPT)
        if self.kind == "dcmotor" or not own["firmware_ki"]:
            terms.discard("integral")
        if (self.kind == "position" or not self.stateful) and math.isfinite(own["max_velocity"]):
            terms.add("speed_limit")
        if not self.stateful and whole_steps(self.servo.command_delay, self.timestep):
            terms.add("delay")
        return sorted(terms)

    def limits(self) -> str:
        """Where it runs, and how it starts."""
        has_delay = self.stateful and whole_steps(self.servo.command_delay, self.timestep)
        has_slew = self.stateful and self.kind == "dcmotor" and math.isfinite(self.servo.parameters()["max_velocity"])
        if self.kind == "dcmotor":
            where = (
                f"It runs in C MuJoCo {mujoco.__version__}, and not in MJX, for which a position actuator is needed."
            )
        elif has_delay:
            where = "It runs in C MuJoCo. Its delay may be refused or ignored by MJX and MuJoCo Warp."
        else:
            where = "It runs in C MuJoCo, MuJoCo Warp and MJX."
        return where + " Its memory of the target starts at 0, so a joint that starts elsewhere jerks." * bool(
            has_delay or has_slew
        )

    def mjcf(self, parameters: dict[str, float], name: str) -> str:
        """A `<default>` element that holds the class `name`."""
        stiff = mujoco.MjSpec().worldbody.add_body().add_joint()
        stiffen(stiff, self.timestep)
        joint = {key: [parameters[key]] for key in ("armature", "damping", "frictionloss")}
        joint |= {"solreffriction": list(stiff.solref_friction), "solimpfriction": list(stiff.solimp_friction)}
        actuator = self._position(parameters) if self.kind == "position" else self._dcmotor(parameters)
        if self.stateful and (lag := whole_steps(self.servo.command_delay, self.timestep)):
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
        kv = velocity_loop + parameters.get("derivative", 0)
        return {"kp": [parameters["stiffness"]], "kv": [kv], "forcerange": [-limit, limit]}

    def _dcmotor(self, parameters: dict[str, float]) -> dict[str, list[float]]:
        """Its controller cancels back-EMF, so a voltage servo asks for it back as damping. 0 is no limit."""
        servo, own = self.servo, self.servo.parameters()
        current, slew = min(own["current_limit"], own["torque_limit"] / servo.kt), own["max_velocity"]
        integral = parameters.get("integral", 0)
        gains = [parameters["stiffness"], integral, servo.motor_damping(self.kp) + parameters.get("derivative", 0)]
        most_integral = servo.stall_torque(self.voltage) / integral if integral else 0
        most_voltage = self.voltage * min(own["max_pwm"], own["pwm_limit"])
        return {
            "motorconst": [servo.kt, servo.kt],
            "resistance": [servo.R],
            "saturation": [0, current if math.isfinite(current) else 0, 0],
            "controller": [*gains, slew if self.stateful and math.isfinite(slew) else 0, most_integral, most_voltage],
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
