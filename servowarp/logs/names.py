"""What people call the columns of a log, and their units."""

import math
import re
import unicodedata

SERIES = {
    "time": "time t timestamp timestamps stamp datetime date elapsed elapsedtime",
    "position": "position pos q angle presentposition presentpos measured measuredposition actual "
    "actualposition currentposition qpos",
    "target": "target goal goalposition goalpos goalangle targetposition targetpos targetangle qtarget qdes "
    "setpoint command cmd commandedposition desired desiredposition reference",
    "enabled": "torqueenable torqueenabled enabled enable torqueon",
    "volts": "inputvolts inputvoltage presentinputvoltage presentvoltage volts measuredvoltage",
}
FIGURES = {
    "mass": "mass payload",
    "arm_mass": "armmass",
    "length": "length armlength",
    "kp": "kp pgain positionpgain firmwarekp",
    "voltage": "vin voltage supply supplyvoltage",
    "velocity_gain": "damping",
}
LABELS = {
    "trajectory": "trajectory",
    "servo": "motor servo actuator",
    "run": "run log trial",
    "synthetic": "synthetic",
}
REQUIRED = ("time", "position", "target")

# Each unit in SI. The size of a tick is the user's to give.
_ANGLES = {"rad": 1.0, "deg": math.pi / 180, "mrad": 1e-3, "rev": math.tau, "ticks": math.nan}
_MASSES = {"kg": 1.0, "g": 1e-3}
_VOLTS = {"v": 1.0, "mv": 1e-3}
UNITS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
    "position": _ANGLES,
    "target": _ANGLES,
    "mass": _MASSES,
    "arm_mass": _MASSES,
    "length": {"m": 1.0, "cm": 1e-2, "mm": 1e-3},
    "voltage": _VOLTS,
    "volts": _VOLTS,
}
_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec millis milliseconds",
    "us": "usec micros microseconds",
    "ns": "nsec nanoseconds",
    "rad": "radian radians",
    "deg": "degree degrees",
    "rev": "turns",
    "ticks": "tick count counts raw pulse pulses step steps",
    "g": "grams",
    "v": "volt volts",
}
_UNIT_OF = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
_ROLE_OF = {word: role for role, words in (SERIES | FIGURES | LABELS).items() for word in words.split()}


def words(name: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", name).replace("°", " deg ").replace("μ", "u")
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", plain).lower())


def unit_of(role: str, text: str) -> str | None:
    """The unit that `text` spells, if it suits the role."""
    word = "".join(words(text))
    unit = _UNIT_OF.get(word, word)
    return unit if unit in UNITS.get(role, ()) else None


def recognise(name: str, chosen: dict) -> tuple[str, str | None] | None:
    """The role and unit of a column such as `Goal Position (deg)`. `chosen` is the user's name by role."""
    parts = words(name)
    if not parts:
        return None
    for role, given in chosen.items():
        if parts == words(given):
            return role, unit_of(role, parts[-1])
    whole, stem = _ROLE_OF.get("".join(parts)), _ROLE_OF.get("".join(parts[:-1]))
    if whole and whole not in chosen:
        return whole, None
    if stem and stem not in chosen and (unit := unit_of(stem, parts[-1])):
        return stem, unit
    return None
