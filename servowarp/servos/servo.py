"""A servo's figures: the bundled ones, and parameter files in BAM's JSON format."""

import math
import tomllib
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from servowarp.errors import suggest
from servowarp.files import DATA, naming
from servowarp.settings import NonNegative, Number, Positive, Settings

FrictionModel = Literal["m1", "m2", "m3", "m4", "m5", "m6"]
MAX_ENSEMBLE = 10_000

_COULOMB = ("friction_base", "friction_viscous")
_STRIBECK = ("friction_stribeck", "dtheta_stribeck", "alpha")
_DIRECTIONAL = (
    "load_friction_motor",
    "load_friction_external",
    "load_friction_motor_stribeck",
    "load_friction_external_stribeck",
)
FRICTION_PARAMETERS: dict[str, tuple[str, ...]] = {
    "m1": _COULOMB,
    "m2": (*_COULOMB, *_STRIBECK),
    "m3": (*_COULOMB, "load_friction_base"),
    "m4": (*_COULOMB, *_STRIBECK, "load_friction_base", "load_friction_stribeck"),
    "m5": (*_COULOMB, *_STRIBECK, *_DIRECTIONAL),
    "m6": (*_COULOMB, *_STRIBECK, *_DIRECTIONAL, "load_friction_motor_quad", "load_friction_external_quad"),
}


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


class Servo(Settings):
    """One parameter file. The keys down to `current_limit` are BAM's; the rest are ours."""

    actuator: str
    model: FrictionModel
    kt: Positive
    R: Positive
    armature: NonNegative
    friction_base: NonNegative
    friction_viscous: NonNegative
    friction_stribeck: NonNegative | None = None
    dtheta_stribeck: Positive | None = None
    alpha: Positive | None = None
    load_friction_base: NonNegative | None = None
    load_friction_stribeck: NonNegative | None = None
    load_friction_motor: NonNegative | None = None
    load_friction_external: NonNegative | None = None
    load_friction_motor_stribeck: NonNegative | None = None
    load_friction_external_stribeck: NonNegative | None = None
    load_friction_motor_quad: NonNegative | None = None
    load_friction_external_quad: NonNegative | None = None
    q_offset: Number = 0.0
    """The zero of the bench rig, rad. It is never applied to a robot."""
    error_gain_ratio: Positive = 1.0
    max_velocity: Positive | None = None
    """Replaces the firmware's."""
    current_limit: Positive | None = None
    """Replaces the firmware's `max_current`."""

    format: Literal[1] = 1
    firmware: Firmware
    """May be left out for a bundled `actuator`."""
    command_delay: NonNegative = 0.0
    """s."""
    ensemble: Annotated[tuple[dict[str, Number], ...], Field(max_length=MAX_ENSEMBLE)] = ()
    """Other servos that explain the logs as well, each as the figures that differ."""
    fit: dict[str, Any] | None = None
    """How the figures were found. Simulation does not read it."""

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
        return [self.replace(ensemble=(), fit=None, **figures) for figures in self.ensemble]

    def coefficients(self) -> dict[str, float]:
        """The fields of the law's `Coefficients` struct."""
        own = {name: getattr(self, name) for name in FRICTION_PARAMETERS[self.model]}
        friction = dict.fromkeys(FRICTION_PARAMETERS["m6"], 0.0) | own
        for tied, suffix in (("load_friction_base", ""), ("load_friction_stribeck", "_stribeck")):
            if tied in friction:
                both = friction.pop(tied)
                friction |= {f"load_friction_motor{suffix}": both, f"load_friction_external{suffix}": both}
        return friction | {
            "current_control": float(self.firmware.control == "current"),
            "error_gain": self.firmware.error_gain * self.error_gain_ratio,
            "velocity_gain": self.firmware.velocity_gain,
            "max_pwm": self.firmware.max_pwm,
            "max_current": self.current_limit or self.firmware.max_current or math.inf,
            "max_velocity": self.max_velocity or self.firmware.max_velocity or math.inf,
            "kt": self.kt,
            "R": self.R,
            "armature": self.armature,
        }

    def stiffness(self, kp: float, voltage: float) -> float:
        """N·m/rad, below saturation."""
        gain = kp * self.firmware.error_gain * self.error_gain_ratio * self.kt
        return gain if self.firmware.control == "current" else gain * voltage / self.R

    def motor_damping(self, kp: float) -> float:
        """N·m·s/rad from back-EMF, or from a current drive's velocity loop. Viscous friction is apart."""
        if self.firmware.control == "current":
            return self.kt * self.firmware.velocity_gain * math.sqrt(kp)
        return self.kt**2 / self.R

    def stall_torque(self, voltage: float) -> float:
        """N·m at rest, within the PWM and current limits."""
        return self.kt * min(voltage * self.firmware.max_pwm / self.R, self.coefficients()["max_current"])


@cache
def families() -> dict[str, dict[str, Any]]:
    return {path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(DATA.glob("servos/*.toml"))}
