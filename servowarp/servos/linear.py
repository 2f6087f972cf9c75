"""A servo's behaviour below saturation, in closed form. Parameters may be numbers or arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def stiffness(servo: Mapping[str, Any], kp: Any, voltage: Any) -> Any:
    """N·m/rad."""
    gain = (kp + servo["gain_offset"]) * servo["error_gain"] * servo["error_gain_ratio"] * servo["kt"]
    return np.where(servo["current_control"], gain, gain * voltage / servo["R"])


def motor_damping(servo: Mapping[str, Any], kp: Any) -> Any:
    """N·m·s/rad from back-EMF, or from a current drive's velocity loop. Viscous friction is apart."""
    velocity_loop = servo["kt"] * servo["velocity_gain"] * np.sqrt(kp)
    return np.where(servo["current_control"], velocity_loop, servo["kt"] ** 2 / servo["R"])


def derivative_damping(servo: Mapping[str, Any], voltage: Any) -> Any:
    """N·m·s/rad from the D gain."""
    return stiffness({**servo, "gain_offset": 0.0}, servo["firmware_kd"] * servo["derivative_time"], voltage)


def torque_limit(servo: Mapping[str, Any], voltage: Any) -> Any:
    """N·m at stall with no PWM or current limit. A motor that is driven backwards gives no more than this."""
    return np.minimum(voltage * servo["kt"] / servo["R"], servo["torque_limit"])
