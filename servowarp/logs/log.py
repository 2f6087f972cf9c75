"""One run of the pendulum rig, and the options that say how to read its file."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import Field

from servowarp.errors import ServowarpError
from servowarp.settings import NonNegative, Number, Positive, Settings

GRAVITY = 9.80665


class LogOptions(Settings):
    """What the files leave out. A figure given here replaces theirs; a unit applies where they name none."""

    mass: NonNegative | None = None
    """kg at the end of the arm."""
    length: Positive | None = None
    """m from the shaft to the centre of that mass."""
    arm_mass: NonNegative | None = None
    """kg, spread evenly along the arm."""
    kp: Positive | None = None
    """In the firmware's own units."""
    voltage: Positive | None = None
    """V."""
    angle_unit: Literal["rad", "deg", "ticks"] | None = None
    ticks_per_turn: Positive | None = None
    zero: Number | None = None
    """The reading with the arm hanging down, in the file's own unit."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[Literal["time", "position", "target", "enabled", "volts"], str] = Field(default_factory=dict)
    """The file's name for a column that is not recognised."""


class NotALog(ServowarpError):
    """A broken or foreign file. No option would help, so it is skipped and named."""


@dataclass(frozen=True)
class Rig:
    """A pendulum with its zero pointing down, and the servo's settings. Units are SI."""

    mass: float
    length: float
    kp: float
    voltage: float
    arm_mass: float = 0.0

    @property
    def load(self) -> float:
        """Gravity's torque with the arm level, N·m."""
        return (self.mass + self.arm_mass / 2) * GRAVITY * self.length

    @property
    def inertia(self) -> float:
        """kg·m², without the servo's armature."""
        return (self.mass + self.arm_mass / 3) * self.length**2


@dataclass(frozen=True)
class Log:
    name: str
    rig: Rig
    time: np.ndarray
    """s, rising from 0."""
    position: np.ndarray
    """rad; NaN where the sample is masked, which the first never is."""
    target: np.ndarray
    enabled: np.ndarray
    trajectory: str = "unnamed"
    servo: str | None = None
    velocity_gain: float | None = None
    synthetic: bool = False
    masked: dict[str, int] = field(default_factory=dict)
    """How many of the file's samples are not scored, by cause."""
    remarks: tuple[str, ...] = ()
    """What was converted or assumed."""


@dataclass
class Recording:
    """A run as its file has it: no unit converted and no sample checked."""

    name: str
    series: dict[str, np.ndarray]
    """By role; NaN where a cell is empty or unreadable."""
    header: dict[str, float | str]
    units: dict[str, str]
    """By role, where the file names one."""
