"""The options that say how to read a log."""

from typing import Literal

from pydantic import Field

from servowarp.settings import Names, NonNegative, Number, Positive, Settings


class ColumnOptions(Settings):
    """What a file's columns mean. A unit applies where a column names none."""

    angle_unit: Literal["rad", "deg", "ticks"] | None = None
    ticks_per_turn: Positive | None = None
    zero: Number | None = None
    """The reading with a bench's arm hanging down, or at a robot model's zero, in the file's own unit."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    """The file's name for a column that is not recognised, by role: `time`, `position`, `JOINT.target` and so on."""
    flip: Names | None = None
    """Angles that count the other way round the zero: `position`, `target`, `JOINT.position` or `JOINT.target`."""
    between_targets: Literal["hold", "interpolate"] = "hold"
    """Interpolate only a log that samples a faster stream of targets."""


class LogOptions(ColumnOptions):
    """What the files leave out. A figure given here replaces theirs."""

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
