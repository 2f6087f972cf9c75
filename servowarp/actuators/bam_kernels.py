"""The kernels that put the servo law on a robot's joints."""

import warp as wp

from servowarp.actuators.base import Slots
from servowarp.actuators.feed import StepRanges
from servowarp.actuators.friction_row import row_force
from servowarp.actuators.kernels import Flags, Ints, Ints1D, Mask, Real, Reals, kernel, natural
from servowarp.actuators.law import Servos, drive_motor, dry_friction, limit_rate, stribeck


@kernel
def step(
    first_world: int,
    joints_each: int,
    slots: Slots,
    steps_begun: Ints1D,
    dt: Real,
    # The servos:
    servos: Servos,
    member: Ints,
    kp: Reals,
    damping_scale: Reals,
    friction_scale: Reals,
    torque_limit: Real,
    # The bus:
    command: Reals,
    position: Reals,
    velocity: Reals,
    voltage: Reals,
    enabled: Flags,
    # The previous solve:
    qacc: Reals,
    qfrc_smooth: Reals,
    qfrc_actuator: Reals,
    qfrc_constraint: Reals,
    actuator_velocity: Reals,
    dof_invweight0: Reals,
    rows: Reals,
    # In and out:
    firmware_target: Reals,
    ctrl: Reals,
    dof_frictionloss: Reals,
    dof_damping: Reals,
    torque_out: Reals,
    duty_out: Reals,
    current_out: Reals,
    budget_out: Reals,
    saturated_out: Flags,
) -> None:
    """Each thread takes `joints_each` joints: one on a GPU, and on a CPU all of a world's, which share their rows."""
    task, part = wp.tid()
    world = natural(first_world + task)
    first, end = natural(part * joints_each), (part + 1) * joints_each
    # An episode's first step has no previous solve, whatever the engine's arrays still hold.
    has_solved = steps_begun[world] > 1

    # In a loop of their own a CPU overlaps the joints' exponentials. `budget_out` holds them meanwhile.
    for joint in range(first, end):
        column = natural(slots[joint].column)
        budget_out[world, column] = stribeck(servos[natural(member[world, joint])], velocity[world, column])

    for joint in range(first, end):
        slot = slots[joint]
        column, dof = natural(slot.column), natural(slot.dof)
        servo = servos[natural(member[world, joint])]
        angle = position[world, column]
        speed = velocity[world, column]

        motor = type(dt)(0.0)
        external = type(dt)(0.0)
        previous_target = angle
        if has_solved:
            motor = torque_out[world, column]
            previous_target = firmware_target[world, joint]
            # Everything on the joint but the servo's own three terms: motor, viscous and dry friction.
            solved_speed = actuator_velocity[world, natural(slot.output)]
            softness = rows[joint, 1] * dof_invweight0[world, dof]
            dry = row_force(qacc[world, dof], solved_speed, dof_frictionloss[world, dof], rows[joint, 0], softness)
            own = qfrc_actuator[world, dof] - dof_damping[world, dof] * solved_speed + dry
            external = qfrc_smooth[world, dof] + qfrc_constraint[world, dof] - own

        target = limit_rate(servo, previous_target, command[world, column], dt)
        motor_speed = damping_scale[world, joint] * speed
        wanted, duty, current, saturated = drive_motor(
            servo, kp[world, joint], target - angle, motor_speed, voltage[world, column], enabled[world, column]
        )
        torque = wp.clamp(wanted, -torque_limit, torque_limit)
        if torque != wanted:
            current, saturated = torque / servo.kt, True
        budget = friction_scale[world, joint] * dry_friction(servo, motor, external, budget_out[world, column])

        firmware_target[world, joint] = target
        ctrl[world, natural(slot.ctrl)] = torque
        dof_frictionloss[world, dof] = budget
        dof_damping[world, dof] = servo.friction_viscous
        torque_out[world, column] = torque
        duty_out[world, column] = duty
        current_out[world, column] = current
        budget_out[world, column] = budget
        saturated_out[world, column] = saturated


@kernel
def rest(slots: Slots, mask: Mask, servos: Servos, member: Ints, dof_frictionloss: Reals, dof_damping: Reals) -> None:
    """Forget the last episode's friction, which the forward pass after a reset would otherwise use."""
    world, joint = wp.tid()
    if mask[world]:
        servo = servos[member[world, joint]]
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
    member: Ints,
    dof_armature: Reals,
) -> None:
    world, joint = wp.tid()
    if mask[world]:
        index = wp.min(int(pick[world, joint]), servos.shape[0] - 1)
        member[world, joint] = index
        dof_armature[world, slots[joint].dof] = servos[index].armature
        if use_own_lag:
            delay_steps[world, slots[joint].column] = wp.vec2i(own_lags[index], own_lags[index])
