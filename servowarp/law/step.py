"""One physics step of a servo: where a target becomes a torque. The robot, the fitter and the ablation all call it.

The model is BAM (Duclusaud, Passault, Padois and Ly, ICRA 2025). It works in float32 and in float64.
"""

from servowarp.law.controller import asked_voltage
from servowarp.law.friction import friction_budget
from servowarp.law.motor import drive_motor
from servowarp.law.profile import limit_rate
from servowarp.law.types import Parameters, State
from servowarp.runtime.kernels import Real, func


@func
def start(state: State, position: Real) -> State:
    """The state in which an episode begins, with the joint at `position`."""
    state.firmware_target = position
    state.motor_torque = type(position)(0.0)
    return state


@func
def step(
    servo: Parameters,
    state: State,
    target: Real,  # rad, as it reaches the servo
    position: Real,  # rad
    velocity: Real,  # rad/s
    external_torque: Real,  # N·m on the joint in the last step, from everything but the servo
    supply: Real,  # V
    enabled: bool,  # the torque switch
    dt: Real,
) -> tuple[State, Real, Real, Real, Real, bool]:
    """The next state; the motor's torque, duty and current; the dry friction budget; and whether a limit bound."""
    budget = friction_budget(servo, state.motor_torque, external_torque, velocity)

    firmware_target = limit_rate(servo, state.firmware_target, target, dt)
    speed = servo.damping_scale * velocity
    asked = asked_voltage(servo, firmware_target - position, speed, supply, enabled)
    torque, duty, current, saturated = drive_motor(servo, asked, speed, supply, enabled)

    state.firmware_target = firmware_target
    state.motor_torque = torque
    return state, torque, duty, current, budget, saturated
