"""The kernels that put the servo law on a robot's joints."""

from typing import Any

import warp as wp

from servowarp.actuators.base import Slots
from servowarp.actuators.mjcf.friction_row import row_force
from servowarp.actuators.pipeline_kernel import StepRanges
from servowarp.law.step import SIMD, Servos, drive_motor, dry_friction, limit_rate, stribeck
from servowarp.runtime.kernels import Arguments, Flags, Ints1D, Mask, Real, Reals, Reals1D, clip, kernel, non_negative
from servowarp.runtime.simd import Run, Runs, over_run


class Wiring(Arguments):
    runs: Runs
    runs_each: int
    dofs: Ints1D
    controls: Ints1D
    outputs: Ints1D
    steps_begun: Ints1D
    dt: Real
    # The servos:
    servos: Servos
    member: Ints1D
    kp: Reals
    damping_scale: Reals
    friction_scale: Reals
    torque_limit: Real
    # The bus:
    command: Reals
    position: Reals
    velocity: Reals
    voltage: Reals
    enabled: Flags
    # The previous solve:
    qacc: Reals
    qfrc_smooth: Reals
    qfrc_actuator: Reals
    qfrc_constraint: Reals
    actuator_velocity: Reals
    dof_invweight0: Reals
    row_damping: Reals1D
    row_softness: Reals1D
    # In and out:
    stillness: Reals  # scratch, by column
    firmware_target: Reals
    ctrl: Reals
    dof_frictionloss: Reals
    dof_damping: Reals
    torque: Reals
    duty: Reals
    current: Reals
    friction_budget: Reals
    saturated: Flags


@wp.func
def _has_solved(on: Any, world: int) -> bool:
    """An episode's first step has no previous solve, whatever the engine's arrays still hold."""
    return on.steps_begun[world] > 1


@wp.func
def _stillness(on: Any, world: int, joint: int, column: int, servo: Any) -> None:
    on.stillness[world, column] = stribeck(servo, on.velocity[world, column], SIMD)


@wp.func
def _friction(on: Any, world: int, joint: int, column: int, servo: Any) -> None:
    dof = non_negative(on.dofs[joint])
    # The external torque is everything on the joint but the servo's own three terms: motor, viscous and dry friction.
    speed = on.actuator_velocity[world, non_negative(on.outputs[joint])]
    softness = on.row_softness[joint] * on.dof_invweight0[world, dof]
    dry = row_force(on.qacc[world, dof], speed, on.dof_frictionloss[world, dof], on.row_damping[joint], softness)
    own = on.qfrc_actuator[world, dof] - on.dof_damping[world, dof] * speed + dry
    external = on.qfrc_smooth[world, dof] + on.qfrc_constraint[world, dof] - own

    has_solved, zero = _has_solved(on, world), type(speed)(0.0)
    motor, external = wp.where(has_solved, on.torque[world, column], zero), wp.where(has_solved, external, zero)
    budget = on.friction_scale[world, joint] * dry_friction(servo, motor, external, on.stillness[world, column])
    on.dof_frictionloss[world, dof] = budget
    on.dof_damping[world, dof] = servo.friction_viscous
    on.friction_budget[world, column] = budget


@wp.func
def _motor(on: Any, world: int, joint: int, column: int, servo: Any) -> None:
    angle = on.position[world, column]
    previous = wp.where(_has_solved(on, world), on.firmware_target[world, joint], angle)
    target = limit_rate(servo, previous, on.command[world, column], on.dt)
    speed = on.damping_scale[world, joint] * on.velocity[world, column]
    wanted, duty, current, saturated = drive_motor(
        servo, on.kp[world, joint], target - angle, speed, on.voltage[world, column], on.enabled[world, column]
    )
    torque = clip(wanted, -on.torque_limit, on.torque_limit)
    if torque != wanted:
        current, saturated = torque / servo.kt, True

    on.firmware_target[world, joint] = target
    on.ctrl[world, non_negative(on.controls[joint])] = torque
    on.torque[world, column] = torque
    on.duty[world, column] = duty
    on.current[world, column] = current
    on.saturated[world, column] = saturated


_find_stillness = over_run(Wiring, _stillness, wide=True)
_set_friction = over_run(Wiring, _friction)
_drive_motors = over_run(Wiring, _motor)


@kernel
def step(first_world: int, on: Wiring) -> None:
    """Each thread takes `runs_each` runs: all of a world's on a CPU, and one of a single joint on a GPU."""
    task, part = wp.tid()
    world = non_negative(first_world + task)
    servo = on.servos[non_negative(on.member[world])]
    first, end = part * on.runs_each, (part + 1) * on.runs_each
    # One wide loop, over other groups' columns too, costs less than one for each run.
    head, tail = on.runs[first], on.runs[end - 1]
    span = Run(head.joint, head.column, tail.column + tail.length - head.column)  # type: ignore[call-arg]
    _find_stillness(on, world, span, servo)
    for index in range(first, end):
        _set_friction(on, world, on.runs[index], servo)  # from the last step's torque, so before the motors
        _drive_motors(on, world, on.runs[index], servo)


@kernel
def rest(slots: Slots, mask: Mask, servos: Servos, member: Ints1D, dof_frictionloss: Reals, dof_damping: Reals) -> None:
    """Forget the last episode's friction, which the forward pass after a reset would otherwise use."""
    world, joint = wp.tid()
    if mask[world]:
        servo = servos[member[world]]
        dof_frictionloss[world, slots[joint].dof] = servo.friction_base
        dof_damping[world, slots[joint].dof] = servo.friction_viscous


@kernel
def pick_member(
    slots: Slots,
    mask: Mask,
    servos: Servos,
    pick: Reals,
    own_lags: Ints1D,
    use_own_lag: bool,
    delay_steps: StepRanges,
    member: Ints1D,
    dof_armature: Reals,
) -> None:
    world, joint = wp.tid()
    if mask[world]:
        index = wp.min(int(pick[world, joint]), servos.shape[0] - 1)
        if joint == 0:  # all of a world's joints share the pick
            member[world] = index
        dof_armature[world, slots[joint].dof] = servos[index].armature
        if use_own_lag:
            delay_steps[world, slots[joint].column] = wp.vec2i(own_lags[index], own_lags[index])
