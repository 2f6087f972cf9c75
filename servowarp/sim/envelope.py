"""The torques that an actuator can give at each speed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from servowarp.actuators.builtin.pd import PDActuator
from servowarp.actuators.groups import Plan
from servowarp.servos.parameters import OFF

MOTOR = ("kt", "R", "max_pwm", "pwm_limit", "current_limit", "torque_limit")


def servo_envelope(motor: Mapping[str, float], voltage: float, top_speed: float) -> dict[str, Any]:
    """Of a cold motor, before friction, as in `law/motor.py`. It reaches to `top_speed` or past the no-load speed."""
    kt, resistance, max_pwm, pwm_limit, current_limit, torque_limit = ((OFF | dict(motor))[name] for name in MOTOR)
    volts = voltage * min(max_pwm, pwm_limit)
    reach = max(top_speed, 1.1 * volts / kt)
    # It is straight between the speeds at which one limit takes over from another.
    currents = [0.0, *(sign * limit for limit in (current_limit, torque_limit / kt) for sign in (-1, 1))]
    corners = (volts - resistance * np.array(currents)) / kt
    speeds = np.unique(np.clip([-reach, reach, *corners, *-corners], -reach, reach))

    def torques(asked: float) -> list[float]:
        current = np.clip(asked, (-volts - kt * speeds) / resistance, (volts - kt * speeds) / resistance)
        return np.clip(kt * current, -torque_limit, torque_limit).tolist()

    return _envelope(voltage, speeds.tolist(), torques(-current_limit), torques(current_limit))


def force_range_envelope(plan: Plan, column: int, top_speed: float) -> dict[str, Any] | None:
    """Of a PD or of the XML's own actuator. None where there is no limit, or a plugin keeps it to itself."""
    group, joint = plan.group_of(column), plan.joints[column]
    if isinstance(group.actuator, PDActuator):
        joint = group.actuator._joints[group.columns.index(column)]  # with the config's limit
    elif group.config is not None:
        return None
    low, high = map(float, joint.force_range)
    return _envelope(None, [-top_speed, top_speed], [low, low], [high, high]) if np.isfinite(high - low) else None


def _envelope(voltage: float | None, speeds: list[float], least: list[float], most: list[float]) -> dict[str, Any]:
    return {"voltage_v": voltage, "speed_radps": speeds, "least_torque_nm": least, "most_torque_nm": most}
