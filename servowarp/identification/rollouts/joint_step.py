"""One step of MuJoCo's solver and integrator for a servo on one joint, in closed form.

With backlash the joint is two, as in `actuators/mjcf/backlash.py`: the motor's, and the play between it and the link.
"""

import warp as wp

from servowarp.actuators.mjcf.backlash import INERTIA_SHARE, STOP_IMPEDANCE, STOP_STEPS
from servowarp.actuators.mjcf.friction_row import IMPEDANCE
from servowarp.runtime.kernels import clip, func

_LOCKED = 1e8  # the play's inertia over the joint's, for a candidate that has no backlash


@wp.struct
class Forces:
    """On the joint in one step, in SI."""

    servo: float  # the motor's torque, less viscous friction
    load: float  # on the link
    budget: float  # of dry friction
    implicit_damping: float
    armature: float
    inertia: float  # the link's


@func
def rigid_step(on: Forces, velocity: float, dt: float) -> tuple[float, float, float]:
    """The change in velocity; and the solver's dry friction and acceleration."""
    inertia, torque = on.inertia + on.armature, on.servo + on.load
    friction = clip(-IMPEDANCE * (torque + inertia * (1.0 / dt) * velocity), -on.budget, on.budget)
    return dt / (inertia + dt * on.implicit_damping) * (torque + friction), friction, (torque + friction) / inertia


@func
def loose_step(
    on: Forces, velocity: float, gap: float, play: float, play_velocity: float, dt: float
) -> tuple[float, float, float, float]:
    """The same for the motor, after the change in the play's velocity."""
    link = on.inertia
    gear = wp.where(gap > 0.0, INERTIA_SHARE * on.armature, _LOCKED * (on.armature + link))
    determinant = on.armature * (link + gear) + link * gear
    # The inverse of the mass matrix.
    scale = 1.0 / determinant
    of_motor, of_play, across = (link + gear) * scale, (link + on.armature) * scale, -link * scale
    torque = on.servo + on.load

    # What each row would have to add to the free acceleration, and how much its own force gives.
    to_stick = -velocity * (1.0 / dt) - (of_motor * torque + across * on.load)
    sticking = of_motor * (1.0 / IMPEDANCE)
    depth = play - clip(play, -0.5 * gap, 0.5 * gap)
    rate = 1.0 / (STOP_STEPS * dt)
    to_stop = -rate * (2.0 * play_velocity + rate * depth) - (across * torque + of_play * on.load)
    stopping = STOP_IMPEDANCE / of_play

    friction = clip(
        (to_stick - across * stopping * to_stop) / (sticking - across * stopping * across), -on.budget, on.budget
    )
    stop = stopping * (to_stop - across * friction)
    is_pushing = gap > 0.0 and stop * depth < 0.0
    friction = wp.where(is_pushing, friction, clip(to_stick / sticking, -on.budget, on.budget))
    on_motor, on_play = torque + friction, on.load + wp.where(is_pushing, stop, 0.0)

    damped = on.armature + dt * on.implicit_damping
    step = dt / (damped * (link + gear) + link * gear)
    change = step * ((link + gear) * on_motor - link * on_play)
    play_change = step * ((link + damped) * on_play - link * on_motor)
    return play_change, change, friction, of_motor * on_motor + across * on_play
