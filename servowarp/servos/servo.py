"""One servo, as a parameter file in BAM's JSON format holds it."""

import tomllib
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from servowarp.errors import suggest
from servowarp.files import DATA, naming
from servowarp.servos import linear
from servowarp.servos.parameters import FRICTION, FRICTION_PARAMETERS, OFF, PARAMETERS, FrictionModel, Parameter, untie
from servowarp.settings import NonNegative, Number, Positive, Settings

MAX_ENSEMBLE = 10_000
_NUMBERS = {"positive": Positive, "non_negative": NonNegative, "any": Number}
_NEVER_NONE = ("q_offset", "error_gain_ratio", "command_delay")


class Firmware(Settings):
    """What the maker fixed, and a bench fit leaves alone."""

    control: Literal["voltage", "current"] = "voltage"
    error_gain: Positive
    """Duty (or amps) per radian of error and per unit of firmware kp."""
    velocity_gain: NonNegative = 0.0
    """Current control only: amps per rad/s and per sqrt(kp)."""
    max_pwm: Annotated[Positive, Field(le=1)] = 1.0
    max_current: Positive | None = None
    """A."""
    max_velocity: Positive | None = None
    """rad/s at which the firmware's target follows the commanded one."""
    voltage: Positive
    """The usual supply, V."""
    kp: Positive | None = None
    """The usual gain, in the firmware's own units."""


def _field(row: Parameter) -> tuple[Any, Any]:
    number: Any = _NUMBERS[row.sign]
    if row.off is None:
        return number, ...
    return (number, row.off) if row.name in _NEVER_NONE else (number | None, None)


_FIELDS: dict[str, Any] = {name: _field(row) for name, row in PARAMETERS.items() if row.source == "file"}
_Keys: Any = create_model("_Keys", __base__=Settings, actuator=(str, ...), model=(FrictionModel, ...), **_FIELDS)


class Servo(_Keys):
    """One parameter file: `actuator`, `model`, the table's parameters as BAM spells them, and the keys below."""

    format: Literal[1] = 1
    firmware: Firmware
    """May be left out for a bundled `actuator`."""
    ensemble: Annotated[tuple[dict[str, Number], ...], Field(max_length=MAX_ENSEMBLE)] = ()
    """Other servos that explain the logs as well, each as the parameters that differ."""
    fit: dict[str, Any] | None = None
    """How the parameters were found. Simulation does not read it."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_family(cls, values: dict[str, Any]) -> dict[str, Any]:
        name = values.get("actuator")
        if not isinstance(name, str):
            return values
        if name in families():
            family = families()[name]
            return {"firmware": family["firmware"]} | family.get("defaults", {}) | values
        if "firmware" not in values:
            raise ValueError(
                f"the firmware of actuator {name!r} is unknown; {suggest(name, families())} "
                'For another servo add "firmware": {"error_gain": ..., "voltage": ..., "kp": ...}'
            )
        return values

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        missing = [name for name in FRICTION_PARAMETERS[self.model] if getattr(self, name) is None]
        if missing:
            raise ValueError(f"model {self.model} needs {', '.join(missing)}")
        with naming("ensemble"):
            self.members()
        return self

    def members(self) -> list["Servo"]:
        """The ensemble as whole servos."""
        return [self.replace(ensemble=(), fit=None, **changes) for changes in self.ensemble]

    def parameters(self) -> dict[str, float]:
        """The law's parameters, apart from a config's settings. What the servo lacks has the value that is off."""
        firmware = self.firmware
        values = {name: off for name, off in OFF.items() if PARAMETERS[name].source != "config"}
        constants = firmware.model_dump() | {
            "current_control": float(firmware.control == "current"),
            "current_limit": firmware.max_current,
        }
        unused = FRICTION - {*FRICTION_PARAMETERS[self.model]}
        own = {name: getattr(self, name) for name in _FIELDS if name not in unused}
        for given in (constants, untie(own)):
            values |= {name: value for name, value in given.items() if name in PARAMETERS and value is not None}
        return values

    def coefficients(self) -> dict[str, float]:
        """`parameters` as release 0.1 spelt them."""
        values = self.parameters()
        values["error_gain"] *= values.pop("error_gain_ratio")
        values["max_current"] = values.pop("current_limit")
        del values["q_offset"], values["command_delay"]
        return values

    def stiffness(self, kp: float, voltage: float) -> float:
        """N·m/rad, below saturation."""
        return float(linear.stiffness(self.parameters(), kp, voltage))

    def motor_damping(self, kp: float) -> float:
        """N·m·s/rad from back-EMF, or from a current drive's velocity loop. Viscous friction is apart."""
        return float(linear.motor_damping(self.parameters(), kp))

    def stall_torque(self, voltage: float) -> float:
        """N·m at rest, within the PWM and current limits."""
        return self.kt * min(voltage * self.firmware.max_pwm / self.R, self.parameters()["current_limit"])


@cache
def families() -> dict[str, dict[str, Any]]:
    return {path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(DATA.glob("servos/*.toml"))}
