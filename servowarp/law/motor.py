"""The bridge and the DC motor. The winding's inductance is left out.

supply duty = R current + kt speed      V, with |current| ≤ current_limit and then |duty| ≤ max_pwm
torque = kt current                     N·m, with |torque| ≤ torque_limit
"""

import warp as wp

from servowarp.law.types import Parameters
from servowarp.runtime.kernels import Real, clip, func


@func
def drive_motor(
    servo: Parameters, asked: Real, speed: Real, supply: Real, enabled: bool
) -> tuple[Real, Real, Real, bool]:
    """(torque, duty, current, saturated), where the firmware has `asked` for `R current` volts."""
    zero = type(asked)(0.0)
    # With torque off a voltage servo opens its bridge. A current drive keeps it, and brakes past no-load speed.
    back_emf = wp.where(enabled or servo.current_control != zero, servo.kt * speed, zero)
    headroom, limit = servo.R * servo.current_limit, supply * servo.max_pwm
    given = clip(clip(asked, -headroom, headroom), -limit - back_emf, limit - back_emf)

    current = given / servo.R
    wanted = servo.kt * current
    torque = clip(wanted, -servo.torque_limit, servo.torque_limit)
    current = wp.where(torque != wanted, torque / servo.kt, current)
    return torque, (given + back_emf) / supply, current, given != asked or torque != wanted
