"""What the law is given, and what it remembers. Units are SI, at the output shaft."""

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
    """rad: the target after the rate limit."""
    motor_torque: Real
    """N·m in the last step."""


STATE = tuple(State.__annotations__)
