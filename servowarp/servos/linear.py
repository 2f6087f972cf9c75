"""A servo's steady behaviour, without a simulation. Parameters of type Any may be numbers or arrays."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_STABLE = 1.2  # times the gains, which is a little more than Sim asks


def stiffness(servo: Mapping[str, Any], kp: Any, voltage: Any) -> Any:
    """N·m/rad."""
    gain = np.maximum(kp + servo["gain_offset"], 0) * servo["error_gain"] * servo["error_gain_ratio"] * servo["kt"]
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


def stall_torque(servo: Mapping[str, float], voltage: float) -> float:
    """N·m at rest, within the PWM, current and torque limits."""
    return _full_torque(servo, voltage, 0.0)


def no_load_speed(servo: Mapping[str, float], voltage: float) -> float:
    """rad/s at which friction takes all of the motor's torque. The firmware's `max_velocity` is apart."""
    low, high = 0.0, voltage / servo["kt"]
    for _ in range(60):
        speed = (low + high) / 2
        torque = _full_torque(servo, voltage, speed)
        friction = servo["friction_base"] + servo["load_friction_motor"] * torque + servo["friction_viscous"] * speed
        if servo["dtheta_stribeck"]:
            near_rest = servo["friction_stribeck"] + servo["load_friction_motor_stribeck"] * torque
            friction += near_rest * math.exp(-((speed / servo["dtheta_stribeck"]) ** servo["alpha"]))
        low, high = (speed, high) if torque > friction else (low, speed)
    return low


def _full_torque(servo: Mapping[str, float], voltage: float, speed: float) -> float:
    volts = voltage * min(servo["max_pwm"], servo["pwm_limit"]) - servo["kt"] * speed
    return min(servo["kt"] * min(volts / servo["R"], servo["current_limit"]), servo["torque_limit"])


def least_armature(servo: Mapping[str, Any], kp: Any, voltage: Any, dt: float, implicit_damping: Any = 0.0) -> Any:
    """kg·m² below which a joint with no link would be refused as unstable at this step."""
    explicit = motor_damping(servo, kp) + derivative_damping(servo, voltage) - implicit_damping
    gains = dt * explicit / 2 + dt**2 * stiffness(servo, kp, voltage) / 4
    return _STABLE * gains - dt * servo["friction_viscous"] / 2
