"""The supply that a robot's servos share. It sags under the last step's load, in one of two ways.

drop = resistance max(0, Σ duty current),  or  drop_gain Σ |torque|     V
supply = max(open_circuit - drop, min_voltage)                          V
"""

import warp as wp

from servowarp.runtime.kernels import Real, func


@func
def servo_load(resistance: Real, torque: Real, duty: Real, current: Real) -> Real:
    """One servo's part of the sum."""
    return wp.where(resistance > type(resistance)(0.0), duty * current, wp.abs(torque))


@func
def voltage_drop(resistance: Real, drop_gain: Real, load: Real) -> Real:
    zero = type(load)(0.0)
    return wp.where(resistance > zero, resistance, drop_gain) * wp.max(load, zero)


@func
def supply_voltage(open_circuit: Real, drop: Real, min_voltage: Real) -> Real:
    return wp.max(open_circuit - drop, min_voltage)
