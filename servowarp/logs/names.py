"""What people call the columns of a log, and their units."""

import math
import re
import unicodedata
from functools import lru_cache

SERIES = {
    "time": "time t timestamp timestamps stamp datetime date elapsed elapsedtime",
    "position": "position pos q angle presentposition presentpos measured measuredposition actual "
    "actualposition currentposition qpos",
    "target": "target goal goalposition goalpos goalangle targetposition targetpos targetangle qtarget qdes "
    "setpoint command cmd commandedposition desired desiredposition reference",
    "enabled": "torqueenable torqueenabled enabled enable torqueon",
    "volts": "inputvolts inputvoltage presentinputvoltage presentvoltage volts measuredvoltage",
    "current": "current presentcurrent motorcurrent measuredcurrent",
    "temperature": "temp temperature presenttemperature",
}
FIGURES = {
    "mass": "mass payload",
    "arm_mass": "armmass",
    "length": "length armlength",
    "kp": "kp pgain positionpgain firmwarekp",
    "voltage": "vin voltage supply supplyvoltage",
    "velocity_gain": "damping",
    "kd": "kd dgain positiondgain dcoefficient firmwarekd",
    "ki": "ki igain positionigain icoefficient firmwareki",
    "profile_velocity": "profilevelocity",
    "profile_acceleration": "profileacceleration goalacceleration",
}
REGISTERS = ("kd", "ki", "profile_velocity", "profile_acceleration")
# A column of one of these names may be a measurement, so they count only in a header.
_IN_HEADERS = {"acceleration": "profile_acceleration"}
_IN_HEADERS |= dict.fromkeys(("goalvelocity", "goalspeed", "movingspeed"), "profile_velocity")
LABELS = {
    "trajectory": "trajectory",
    "servo": "motor servo actuator",
    "run": "run log trial",
    "episode": "episode episodeindex",
    "synthetic": "synthetic",
    "between_targets": "betweentargets",
}
PER_RUN = FIGURES.keys() | LABELS.keys()
PENDULUM = ("mass", "length", "arm_mass")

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
    "current": {"a": 1.0, "ma": 1e-3},
    "temperature": {"c": 1.0},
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
    "a": "amp amps",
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


def header_role(name: str) -> tuple[str, str | None]:
    """`role_of`, for a key above the samples."""
    role = _IN_HEADERS.get("".join(words(name)))
    return (role, None) if role else role_of(name)


@lru_cache(maxsize=4096)
def role_of(name: str) -> tuple[str, str | None]:
    """The role and unit of a name such as `Goal Position (deg)`. The role is empty if it has none."""
    parts = words(name)
    if whole := _ROLE_OF.get("".join(parts)):
        return whole, None
    if parts[-2:] == ["deg", "c"]:
        del parts[-2]
    stem = _ROLE_OF.get("".join(parts[:-1]))
    if stem and (unit := unit_of(stem, parts[-1])):
        return stem, unit
    return "", None
