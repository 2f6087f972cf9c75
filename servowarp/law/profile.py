"""The firmware's own target, which follows the commanded one at a limited rate.

target = clip(commanded, previous - max_velocity dt, previous + max_velocity dt)    rad
"""

import warp as wp

from servowarp.law.types import Parameters
from servowarp.runtime.kernels import Real, func


@func
def limit_rate(servo: Parameters, previous: Real, commanded: Real, dt: Real) -> Real:
    reach = servo.max_velocity * dt
    low, high = previous - reach, previous + reach
    # `clip` would keep a NaN for ever.
    return wp.where(commanded < low, low, wp.where(commanded > high, high, commanded))
