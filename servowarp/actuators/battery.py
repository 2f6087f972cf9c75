"""The supply that all of a robot's servos share."""

from typing import Self

from pydantic import model_validator

from servowarp.ranges import NonNegativeRanged, PositiveRanged, Range, as_range
from servowarp.settings import Positive, Settings

_MAX_VOLTAGE = 1000


class Battery(Settings):
    """`V = max(voltage - drop, min_voltage)`, with the drop from the previous physics step's load.

    Ranges are drawn once per world unless they say otherwise.
    """

    voltage: PositiveRanged | None = None
    """Open-circuit volts. None gives each servo its usual voltage."""
    drop_gain: NonNegativeRanged = 0.0
    """Sag by torque, V per N·m: `drop = drop_gain * sum(|motor torque|)`."""
    resistance: NonNegativeRanged = 0.0
    """Sag by resistance, ohm: `drop = resistance * max(0, sum(duty * motor current))`."""
    min_voltage: Positive = 0.1
    """Sag stops here."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if as_range(self.drop_gain).high > 0 and as_range(self.resistance).high > 0:
            raise ValueError("drop_gain and resistance are two models of one sag; give only one")
        if self.voltage is not None and as_range(self.voltage).high > _MAX_VOLTAGE:
            raise ValueError(f"voltage is in volts, and at most {_MAX_VOLTAGE}")
        if self.voltage is not None and as_range(self.voltage).low < self.min_voltage:
            raise ValueError(f"min_voltage ({self.min_voltage:g}) is above the lowest voltage; lower it")
        for name in ("voltage", "drop_gain", "resistance"):
            value = getattr(self, name)
            if isinstance(value, Range) and value.independent:
                raise ValueError(f"{name}: there is one battery, so its draw cannot be independent")
        return self

    def open_circuit(self, usual_voltage: float) -> Range:
        """The voltage that a servo gets before any sag."""
        return as_range(self.voltage or usual_voltage, "world")
