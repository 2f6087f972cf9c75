"""The firmware knows the position and the target only in whole counts.

angle = encoder_step round(angle / encoder_step)    rad
"""

import warp as wp

from servowarp.law.types import Parameters
from servowarp.runtime.kernels import Real, func


@func
def to_counts(servo: Parameters, angle: Real) -> Real:
    counts = wp.floor(angle / servo.encoder_step + type(angle)(0.5))
    return wp.where(servo.encoder_step > type(angle)(0.0), counts * servo.encoder_step, angle)
