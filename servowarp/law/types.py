"""What the law is given, and what it remembers. Units are SI, at the output shaft."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from servowarp.runtime.kernels import Real, Struct
from servowarp.servos.parameters import LAW

if TYPE_CHECKING:
    Parameters = Any
else:

    class Parameters(Struct):
        """One joint's servo: a number for each row of the table in `servos/parameters.py`."""

        __annotations__ = dict.fromkeys(LAW, Real)


class State(Struct):
    """What a servo carries from one physics step to the next."""

    firmware_target: Real
    """rad: the target after the profile."""
    motor_torque: Real
    """N·m in the last step."""
    target_velocity: Real
    """rad/s of the firmware's target."""
    integral: Real
    """rad·s of error."""
    bridge_voltage: Real
    """V across the motor in the last step."""
    overloaded_for: Real
    """s."""
    heating: Real
    """K of the winding above the air."""
    overheated: Real
    """1 once the servo has shut down."""


STATE = tuple(State.__annotations__)
RESTING = dict.fromkeys(STATE, 0.0)
_KEPT_FOR = {
    "target_velocity": {"max_acceleration", "acceleration_feedforward"},
    "integral": {"firmware_ki"},
    "bridge_voltage": {"pwm_slope"},
    "overloaded_for": {"overload_threshold"},
    "heating": {"thermal_resistance"},
    "overheated": {"max_temperature"},
}


def state_of(parameters: Collection[str]) -> tuple[str, ...]:
    """The fields of `State` that a kernel with these parameters must store."""
    return tuple(name for name in STATE if name not in _KEPT_FOR or not _KEPT_FOR[name].isdisjoint(parameters))
