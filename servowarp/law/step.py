"""The servo law: firmware, motor and gearbox friction. The robot step and the fitter both call it.

The model is BAM (Duclusaud, Passault, Padois and Ly, ICRA 2025). Units are SI, at the output shaft.
Every function works in float32 and float64; `servo` is a `Coefficients` struct of the same precision.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import warp as wp

from servowarp.runtime.kernels import Real, clip, generic, records
from servowarp.runtime.powers import stretched_exponential

SIMD, SCALAR = True, False  # for `stribeck`


@cache
def coefficients_type(real: Any) -> Any:
    """One servo as the law sees it. m1 to m5 are m6 with coefficients tied or zero."""

    @wp.struct
    class Coefficients:
        current_control: real  # 1 where the firmware commands current, 0 for voltage
        error_gain: real  # duty (or amps) per radian and per unit of firmware kp
        velocity_gain: real  # current control: amps per rad/s and per sqrt(kp)
        max_pwm: real
        max_current: real  # A, or infinity
        max_velocity: real  # rad/s of the target, or infinity
        kt: real  # N·m/A, and V·s/rad
        R: real  # ohm
        armature: real  # kg·m²
        friction_viscous: real  # N·m·s/rad
        friction_base: real  # N·m
        friction_stribeck: real  # N·m
        load_friction_motor: real
        load_friction_external: real
        load_friction_motor_stribeck: real
        load_friction_external_stribeck: real
        load_friction_motor_quad: real  # 1/(N·m)
        load_friction_external_quad: real  # 1/(N·m)
        dtheta_stribeck: real  # rad/s; 0 where the model has no Stribeck effect
        alpha: real

    return Coefficients


Servos: Any = generic(wp.array(dtype=Any), lambda real: wp.array(dtype=coefficients_type(real)))


def pack_servos(rows: Sequence[Mapping[str, float]], real: Any, device: Any) -> wp.array:
    """An array of `Coefficients`, from rows of `Servo.coefficients()`."""
    struct = coefficients_type(real)
    table = records(struct, len(rows))
    for name in struct.vars:
        table[name] = [row[name] for row in rows]
    return wp.array(table, dtype=struct, device=device)


@wp.func
def limit_rate(servo: Any, previous: Real, target: Real, dt: Real) -> Real:
    """The firmware's own target, which follows the commanded one at `max_velocity` at most."""
    reach = servo.max_velocity * dt
    low, high = previous - reach, previous + reach
    return wp.where(target < low, low, wp.where(target > high, high, target))  # `clip` would keep a NaN for ever


@wp.func
def drive_motor(servo: Any, kp: Real, error: Real, velocity: Real, supply: Real, enabled: bool):  # type: ignore[no-untyped-def]
    """Firmware and motor: (torque, duty, current, saturated) for a position error in rad.

    The winding obeys `supply * duty = R * current + kt * velocity`, and `torque = kt * current`.
    """
    zero = type(error)(0.0)
    back_emf = servo.kt * velocity
    demand = kp * servo.error_gain * error

    # Both kinds of firmware ask for some voltage across the winding's resistance.
    asked = supply * demand - back_emf
    if servo.current_control != zero:
        # The supply bounds the current even with torque off: past no-load speed the bridge brakes.
        asked = wp.where(enabled, servo.R * (demand - servo.velocity_gain * wp.sqrt(kp) * velocity), zero)
    elif not enabled:
        return zero, zero, zero, False

    headroom, limit = servo.R * servo.max_current, supply * servo.max_pwm
    given = clip(clip(asked, -headroom, headroom), -limit - back_emf, limit - back_emf)
    current = given / servo.R
    return servo.kt * current, (given + back_emf) / supply, current, given != asked


@wp.func
def stribeck(servo: Any, velocity: Real, simd: bool) -> Real:
    """How near the joint is to rest, from 1 down to 0: `exp(-|velocity / dtheta_stribeck| ^ alpha)`.

    `simd` changes only the speed. Without it the C library is used, which is quicker for one value at a time.
    """
    if servo.dtheta_stribeck == type(velocity)(0.0):
        return type(velocity)(0.0)
    ratio = wp.abs(velocity) / servo.dtheta_stribeck
    if simd:
        return stretched_exponential(ratio, servo.alpha)
    # Faster than pow, and as exact. At rest the logarithm is minus infinity, which gives 1.
    return wp.exp(-wp.exp(servo.alpha * wp.log(ratio)))


@wp.func
def dry_friction(servo: Any, motor: Real, external: Real, stillness: Real) -> Real:
    """The most torque that the gearbox's dry friction can hold, given the torques on its two sides and `stribeck`."""
    zero = type(motor)(0.0)
    moving = servo.friction_base + wp.abs(servo.load_friction_external * external - servo.load_friction_motor * motor)
    at_rest = servo.friction_stribeck + wp.abs(
        servo.load_friction_external_stribeck * external - servo.load_friction_motor_stribeck * motor
    )
    driving = wp.where(wp.abs(external) < wp.abs(motor), servo.load_friction_external_quad * external * external, zero)
    driven = wp.where(wp.abs(external) > wp.abs(motor), servo.load_friction_motor_quad * motor * motor, zero)
    return moving + stillness * (at_rest + wp.where(motor * external < zero, driving + driven, zero))
