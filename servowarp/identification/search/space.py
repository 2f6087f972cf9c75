"""What a fit may vary, within which bounds, and the coordinates that the search moves in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError, suggest
from servowarp.logs import Log
from servowarp.servos.servo import FRICTION_PARAMETERS, Firmware, Servo

MOTOR = ("kt", "R", "armature", "q_offset", "command_delay")
FIRMWARE = ("error_gain_ratio", "max_velocity", "current_limit")
"""Fitted only on request, or where the firmware's figure is not known."""
LIMITS = ("max_velocity", "current_limit")


@dataclass(frozen=True)
class Parameter:
    """Its coordinate is logarithmic, so that one step is the same share of a small value and of a large one.

    A parameter that may be 0 has a `knee`, below which the coordinate turns linear.
    """

    unit: str
    low: float
    high: float
    usual: tuple[float, float]
    """Where the search draws its starts."""
    knee: float | None = None

    def encode(self, value: float) -> float:
        return math.log(value) if self.knee is None else math.asinh(value / self.knee)

    def decode(self, coordinate: float) -> float:
        value = math.exp(coordinate) if self.knee is None else math.sinh(coordinate) * self.knee
        return min(max(value, self.low), self.high)


def default_parameters(logs: Sequence[Log], firmware: Firmware) -> dict[str, Parameter]:
    """Wide ranges, scaled by the rig and by no published fit: a bench's load suits its servo."""
    torque, inertia = max(log.rig.load for log in logs), max(log.rig.inertia for log in logs)
    if torque == 0:
        raise ServowarpError("no log has a load, so nothing sets the scale of torque; record with a known mass")
    # Starts have little friction: an arm that never moves gives the search no slope to follow.
    dry = Parameter("N·m", 0, 10 * torque, (0, 0.02 * torque), knee=0.02 * torque)
    share = Parameter("", 0, 1, (0, 0.15), knee=0.1)
    square = Parameter("1/(N·m)", 0, 1 / torque, (0, 0.5 / torque), knee=0.1 / torque)
    # At stall a servo gives a few times the torque that its bench asks, and it idles at some rad/s.
    kt = firmware.voltage / 10
    ohms = kt * firmware.voltage / (3 * torque)
    amps = firmware.max_current or torque / kt
    speed = firmware.max_velocity or 10.0
    return {
        "kt": Parameter("N·m/A", kt / 30, kt * 30, (kt / 3, kt * 3)),
        "R": Parameter("Ω", ohms / 300, ohms * 100, (ohms / 5, ohms * 3)),
        "armature": Parameter("kg·m²", inertia / 1000, inertia * 1000, (inertia / 10, inertia * 3)),
        "q_offset": Parameter("rad", -0.5, 0.5, (-0.05, 0.05), knee=0.2),
        "command_delay": Parameter("s", 0, 0.1, (0, 0.02), knee=0.02),
        "error_gain_ratio": Parameter("", 0.01, 100, (0.5, 2)),
        "max_velocity": Parameter("rad/s", speed / 20, speed * 20, (speed / 2, speed * 2)),
        "current_limit": Parameter("A", amps / 30, amps * 100, (amps / 2, amps * 5)),
        "friction_base": dry,
        "friction_viscous": Parameter("N·m·s/rad", 0, 10 * torque, (0, 0.01 * torque), knee=0.005 * torque),
        "friction_stribeck": dry,
        "dtheta_stribeck": Parameter("rad/s", 0.01, 10, (0.05, 5)),
        "alpha": Parameter("", 0.5, 10, (0.7, 4)),
        "load_friction_base": share,
        "load_friction_stribeck": share,
        "load_friction_motor": share,
        "load_friction_external": share,
        "load_friction_motor_stribeck": share,
        "load_friction_external_stribeck": share,
        "load_friction_motor_quad": square,
        "load_friction_external_quad": square,
    }


def with_bounds(parameters: dict[str, Parameter], bounds: Mapping[str, tuple[float, float]]) -> dict[str, Parameter]:
    """The parameters with a user's bounds in place of ours."""
    bounded = dict(parameters)
    for name, (low, high) in bounds.items():
        parameter = parameters[name]
        if low == 0 and parameter.knee is None:
            low = min(parameter.low, high / 100)  # a logarithm never reaches 0
        start, end = max(parameter.usual[0], low), min(parameter.usual[1], high)
        bounded[name] = replace(parameter, low=low, high=high, usual=(start, end) if start < end else (low, high))
    return bounded


def check_names(given: Sequence[str], models: Sequence[str]) -> None:
    valid = dict.fromkeys([*MOTOR, *FIRMWARE, *(name for model in models for name in FRICTION_PARAMETERS[model])])
    for name in given:
        if name not in valid:
            raise ServowarpError(f"{name!r} is no parameter of {', '.join(models)}; {suggest(name, valid)}")


class Space:
    """The free parameters of one model, as a box of coordinates."""

    def __init__(
        self,
        actuator: str,
        firmware: Firmware,
        model: str,
        parameters: Mapping[str, Parameter],
        fixed: Mapping[str, float],
    ) -> None:
        own = [name for name in (*MOTOR, *FIRMWARE, *FRICTION_PARAMETERS[model]) if name in parameters]
        self.model = model
        self.free = {name: parameters[name] for name in own if name not in fixed}
        self.fixed = {name: fixed[name] for name in own if name in fixed}
        fields: dict[str, Any] = {"actuator": actuator, "firmware": firmware, "model": model}
        fields |= {name: parameter.high for name, parameter in self.free.items()} | self.fixed
        self._template = Servo(**fields)
        self._parameters = parameters
        self.low, self.high, self._usual_low, self._usual_high = (
            np.array([[p.encode(edge) for edge in (p.low, p.high, *p.usual)] for p in self.free.values()])
            .reshape(-1, 4)
            .T
        )

    def fixing(self, **figures: float) -> "Space":
        servo = self._template
        return Space(servo.actuator, servo.firmware, self.model, self._parameters, self.fixed | figures)

    def servo(self, point: np.ndarray) -> Servo:
        pairs = zip(self.free.items(), point.tolist(), strict=True)
        return self._template.model_copy(update={name: p.decode(x) for (name, p), x in pairs})

    def point(self, servo: Servo) -> np.ndarray:
        """Where a servo of this model lies, or one of a model that it contains."""
        law = servo.coefficients()
        law["load_friction_base"] = law["load_friction_motor"]
        law["load_friction_stribeck"] = law["load_friction_motor_stribeck"]
        if law["dtheta_stribeck"] == 0:  # no Stribeck effect yet, so any shape will do
            law |= {"dtheta_stribeck": 1.0, "alpha": 1.5}
        law |= {name: getattr(servo, name) for name in ("q_offset", "command_delay", "error_gain_ratio")}
        law["current_limit"] = law["max_current"]
        return np.array([p.encode(min(max(law[name], p.low), p.high)) for name, p in self.free.items()])

    def draw(self, random: np.random.Generator, count: int, reach: float = 1.0) -> np.ndarray:
        """Random starts, with about `reach` times the usual range of dry friction."""
        dry = np.array([p.unit == "N·m" for p in self.free.values()], dtype=bool)
        high = self.clip(self._usual_high + dry * math.log(reach))
        return random.uniform(self._usual_low, high, (count, len(self.free)))

    def clip(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points, self.low, self.high)
