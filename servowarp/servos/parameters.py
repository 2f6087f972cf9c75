"""The table of a servo's parameters.

The law's `Parameters`, a parameter file's keys, a fit's search space and flags, and the manual's table follow from it.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

Value = TypeVar("Value")
FrictionModel = Literal["m1", "m2", "m3", "m4", "m5", "m6"]
Scale = Literal["one", "torque", "per_torque", "inertia", "kt", "ohms", "amps", "speed"]


@dataclass(frozen=True)
class SearchRange:
    """Where a fit looks, in multiples of a scale that it takes from the logs and the firmware."""

    scale: Scale
    low: float
    high: float
    usual: tuple[float, float]
    """Where the search draws its starts."""
    knee: float | None = None
    """The search moves in logarithms. A parameter that may be 0 has a knee, below which it moves linearly."""


@dataclass(frozen=True)
class Parameter:
    name: str
    unit: str
    term: str
    meaning: str
    off: float | None = None
    """The value that switches it off. Without one, a parameter file must give it."""
    search: SearchRange | None = None
    experiment: str = ""
    """What to record when a fit cannot determine it."""
    sign: Literal["positive", "non_negative", "any"] = "non_negative"
    source: Literal["file", "firmware", "config"] = "file"
    """A key of the parameter file, a constant of its firmware, or a setting of the actuator's config."""
    stands_for: tuple[str, ...] = ()
    """The parameters that it sets alike. The law knows only those."""


# Starts have little friction: an arm that never moves gives the search no slope to follow.
_DRY = SearchRange("torque", 0, 10, (0, 0.02), knee=0.02)
_SHARE = SearchRange("one", 0, 1, (0, 0.15), knee=0.1)
_SQUARE = SearchRange("per_torque", 0, 1, (0, 0.5), knee=0.1)

_RUN_FAST = "drive the motor at full speed with a high kp, or measure the winding and give --fix R=OHMS"
_SWING = "let a light and a heavy load swing with torque off (lift_and_drop)"
_LIFT = "raise and lower both a light and a heavy load slowly (up_and_down)"
_LIFT_HARD = "raise and lower a load near the stall torque"
_REVERSE = "sweep slowly through reversals, from rest up to a few rad/s, with a low kp"

# fmt: off
_ROWS = (
    Parameter("kt", "N·m/A", "motor", "Torque constant, and back-EMF in V·s/rad", sign="positive",
              search=SearchRange("kt", 1 / 30, 30, (1 / 3, 3)), experiment=_RUN_FAST),
    Parameter("R", "Ω", "motor", "Winding resistance", sign="positive",
              search=SearchRange("ohms", 1 / 300, 100, (1 / 5, 3)), experiment=_RUN_FAST),
    Parameter("armature", "kg·m²", "motor", "The rotor's inertia at the output",
              search=SearchRange("inertia", 1e-3, 1000, (0.1, 3)),
              experiment="let a light load on a short arm swing with torque off (lift_and_drop)"),
    Parameter("q_offset", "rad", "rig", "The zero of the bench rig. It is never applied to a robot", off=0.0,
              sign="any", search=SearchRange("one", -0.5, 0.5, (-0.05, 0.05), knee=0.2),
              experiment="hold a heavy load on both sides of the vertical (sin_sin)"),
    Parameter("command_delay", "s", "delay", "From a command to the servo", off=0.0,
              search=SearchRange("one", 0, 0.1, (0, 0.02), knee=0.02),
              experiment="follow fast targets with a high kp (sin_time_square)"),

    Parameter("error_gain_ratio", "", "firmware", "Times the firmware's `error_gain`", off=1.0, sign="positive",
              search=SearchRange("one", 0.01, 100, (0.5, 2)),
              experiment="saturate the motor with a high kp and fast moves, or give the firmware's error_gain"),
    Parameter("max_velocity", "rad/s", "firmware", "Rate limit of the firmware's target", off=math.inf,
              sign="positive", search=SearchRange("speed", 1 / 20, 20, (1 / 2, 2)),
              experiment="command steps that are faster than the servo can follow"),
    Parameter("current_limit", "A", "firmware", "The most current", off=math.inf, sign="positive",
              search=SearchRange("amps", 1 / 30, 100, (1 / 2, 5)), experiment="lift a load near stall with a high kp"),
    Parameter("error_gain", "1/rad", "firmware", "Duty (or A) for each unit of gain", sign="positive",
              source="firmware"),
    Parameter("max_pwm", "", "firmware", "The most duty", off=1.0, sign="positive", source="firmware"),
    Parameter("current_control", "", "current_control", "1 where the firmware commands current", off=0.0,
              source="firmware"),
    Parameter("velocity_gain", "A·s/rad", "current_control", "Damping, for each unit of √gain", off=0.0,
              source="firmware"),

    Parameter("friction_base", "N·m", "friction", "Coulomb friction", search=_DRY, experiment=_SWING),
    Parameter("friction_viscous", "N·m·s/rad", "friction", "Viscous friction",
              search=SearchRange("torque", 0, 10, (0, 0.01), knee=0.005), experiment=_SWING),
    Parameter("load_friction_base", "", "friction", "Both of the next two", off=0.0, search=_SHARE, experiment=_LIFT,
              stands_for=("load_friction_motor", "load_friction_external")),
    Parameter("load_friction_motor", "", "friction", "Share of the motor's torque", off=0.0, search=_SHARE,
              experiment=_LIFT),
    Parameter("load_friction_external", "", "friction", "Share of the external torque", off=0.0, search=_SHARE,
              experiment=_LIFT),

    Parameter("friction_stribeck", "N·m", "stribeck", "More friction near rest", off=0.0, search=_DRY,
              experiment=_REVERSE),
    Parameter("dtheta_stribeck", "rad/s", "stribeck", "The speed at which that fades", off=0.0, sign="positive",
              search=SearchRange("one", 0.01, 10, (0.05, 5)), experiment=_REVERSE),
    Parameter("alpha", "", "stribeck", "How sharply it fades", off=0.0, sign="positive",
              search=SearchRange("one", 0.5, 10, (0.7, 4)), experiment=_REVERSE),
    Parameter("load_friction_stribeck", "", "stribeck", "Both of the next two", off=0.0, search=_SHARE,
              experiment=_LIFT, stands_for=("load_friction_motor_stribeck", "load_friction_external_stribeck")),
    Parameter("load_friction_motor_stribeck", "", "stribeck", "Share of the motor's torque, near rest", off=0.0,
              search=_SHARE, experiment=_LIFT),
    Parameter("load_friction_external_stribeck", "", "stribeck", "Share of the external torque, near rest", off=0.0,
              search=_SHARE, experiment=_LIFT),
    Parameter("load_friction_motor_quad", "1/(N·m)", "stribeck", "Times the motor's torque squared, near rest",
              off=0.0, search=_SQUARE, experiment=_LIFT_HARD),
    Parameter("load_friction_external_quad", "1/(N·m)", "stribeck", "Times the external torque squared, near rest",
              off=0.0, search=_SQUARE, experiment=_LIFT_HARD),

    Parameter("firmware_kp", "", "settings", "The position gain, in the firmware's units", source="config"),
    Parameter("damping_scale", "", "settings", "Times the speed that the motor and firmware see", off=1.0,
              source="config"),
    Parameter("friction_scale", "", "settings", "Times the dry friction", off=1.0, source="config"),
    Parameter("torque_limit", "N·m", "settings", "By default the stall torque at the highest voltage, V kt / R",
              off=math.inf, source="config"),
)
# fmt: on

PARAMETERS = {row.name: row for row in _ROWS}
LAW = tuple(row.name for row in _ROWS if not row.stands_for)
OFF = {name: off for name in LAW if (off := PARAMETERS[name].off) is not None}
CORE_TERMS = frozenset({"motor", "firmware", "friction", "settings"})
"""Every kernel has these. Any other term is compiled in only where some joint or candidate uses it."""

_COULOMB = ("friction_base", "friction_viscous")
_STRIBECK = ("friction_stribeck", "dtheta_stribeck", "alpha")
_DIRECTIONAL = (*PARAMETERS["load_friction_base"].stands_for, *PARAMETERS["load_friction_stribeck"].stands_for)
FRICTION_PARAMETERS: dict[str, tuple[str, ...]] = {
    "m1": _COULOMB,
    "m2": (*_COULOMB, *_STRIBECK),
    "m3": (*_COULOMB, "load_friction_base"),
    "m4": (*_COULOMB, *_STRIBECK, "load_friction_base", "load_friction_stribeck"),
    "m5": (*_COULOMB, *_STRIBECK, *_DIRECTIONAL),
    "m6": (*_COULOMB, *_STRIBECK, *_DIRECTIONAL, "load_friction_motor_quad", "load_friction_external_quad"),
}
FRICTION = frozenset(name for names in FRICTION_PARAMETERS.values() for name in names)

_SEARCHED = [row for row in _ROWS if row.search and row.name not in FRICTION]
ALWAYS_FITTED = tuple(row.name for row in _SEARCHED if row.term in ("motor", "rig", "delay"))
FITTED_ON_REQUEST = tuple(row.name for row in _SEARCHED if row.name not in ALWAYS_FITTED)
LIMITS = tuple(row.name for row in _SEARCHED if row.off == math.inf)


def untie(values: Mapping[str, Value]) -> dict[str, Value]:
    """The same values under the names that the law knows."""
    return {
        part: value
        for name, value in values.items()
        for part in (PARAMETERS[name].stands_for if name in PARAMETERS else ()) or (name,)
    }


def terms_in_use(values: Mapping[str, ArrayLike]) -> frozenset[str]:
    """The core terms, and any other of which some value is not off."""
    return CORE_TERMS | {
        PARAMETERS[name].term
        for name, value in values.items()
        if name in OFF and PARAMETERS[name].term not in CORE_TERMS and np.not_equal(value, OFF[name]).any()
    }


def names_of(terms: Collection[str]) -> tuple[str, ...]:
    """The law's parameters that belong to these terms, in the table's order."""
    return tuple(name for name in LAW if PARAMETERS[name].term in terms)
