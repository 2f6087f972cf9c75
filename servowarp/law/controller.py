"""The firmware's position loop. Both kinds of firmware end by asking for a voltage across the winding's resistance.

demand = firmware_kp error_gain error_gain_ratio error                      duty, or A
voltage control:  asked = supply demand - kt speed                          V
current control:  asked = R (demand - velocity_gain √firmware_kp speed)     V
"""

import warp as wp

from servowarp.law.types import Parameters
from servowarp.runtime.kernels import Real, func


@func
def asked_voltage(servo: Parameters, error: Real, speed: Real, supply: Real, enabled: bool) -> Real:
    zero = type(error)(0.0)
    demand = servo.firmware_kp * (servo.error_gain * servo.error_gain_ratio) * error
    asked = supply * demand - servo.kt * speed
    if servo.current_control != zero:
        asked = servo.R * (demand - servo.velocity_gain * wp.sqrt(servo.firmware_kp) * speed)
    return wp.where(enabled, asked, zero)
