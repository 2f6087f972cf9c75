"""The rewards that shape a gait: of the feet, the legs and the head."""

import warp as wp

from servowarp.envs.tasks.velocity.twist import moving
from servowarp.envs.terms.base import Term, struct
from servowarp.envs.terms.rewards import HEAD_JOINTS, head_error
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.state import State, age, foot_height, foot_speed, joint_offset, trunk_height
from servowarp.runtime.kernels import Floats, Ints, func

_HEAD_SMOOTHING = 0.02


@wp.struct
class HeadBias:
    mean_error: Floats


@func
def _head_bias(state: State, own: HeadBias, world: int) -> float:
    total = float(0.0)
    for joint in range(state.joints.shape[0]):
        head = state.joints[joint].head
        if head >= 0:
            before = wp.where(age(state, world) > 1, own.mean_error[world, head], 0.0)
            own.mean_error[world, head] = wp.lerp(before, head_error(state, world, joint), _HEAD_SMOOTHING)
            total += wp.abs(own.mean_error[world, head])
    return -total / float(HEAD_JOINTS)


def head_bias(robot: Robot) -> Term:
    return Term(_head_bias, struct(HeadBias, mean_error=robot.zeros(HEAD_JOINTS)))


@wp.struct
class Leeway:
    values: Floats  # (joints, 2): rad standing and moving


@func
def _leg_pose(state: State, own: Leeway, world: int) -> float:
    total, legs, column = float(0.0), float(0.0), int(moving(state, world))
    for joint in range(state.joints.shape[0]):
        if state.joints[joint].head < 0:
            offset = joint_offset(state, world, joint) / own.values[joint, column]
            total += offset * offset
            legs += 1.0
    return wp.exp(-total / legs)


def leg_pose(robot: Robot) -> Term:
    return Term(_leg_pose, struct(Leeway, values=robot.array(robot.anatomy.leeway)))


@wp.struct
class AirTime:
    steps: wp.vec2  # the least and most physics steps aloft that pay
    worth: float  # of one foot


@func
def _air_time(state: State, own: AirTime, world: int) -> float:
    swinging = float(0.0)
    for foot in range(state.feet.shape[0]):
        aloft = float(state.air_steps[world, foot])
        if aloft > own.steps[0] and aloft < own.steps[1]:
            swinging += own.worth
    return moving(state, world) * swinging


def air_time(robot: Robot, seconds: tuple[float, float]) -> Term:
    """All feet together are worth as much as a biped's two."""
    steps = wp.vec2(*(each / robot.sim.timestep for each in seconds))
    return Term(_air_time, struct(AirTime, steps=steps, worth=2 / robot.feet))


@wp.struct
class Swing:
    height: float
    peak: Floats  # of each foot's present swing
    touchdowns: Ints  # as of the previous control step


@func
def _foot_clearance(state: State, own: Swing, world: int) -> float:
    total = float(0.0)
    for foot in range(state.feet.shape[0]):
        total += wp.abs(foot_height(state, world, foot) - own.height) * foot_speed(state, world, foot)
    return moving(state, world) * total


@func
def _swing_height(state: State, own: Swing, world: int) -> float:
    total = float(0.0)
    for foot in range(state.feet.shape[0]):
        if age(state, world) == 1:
            own.peak[world, foot] = 0.0
            own.touchdowns[world, foot] = 0
        if state.touchdowns[world, foot] != own.touchdowns[world, foot]:
            miss = own.peak[world, foot] / own.height - 1.0
            total += miss * miss
            own.peak[world, foot] = 0.0
            own.touchdowns[world, foot] = state.touchdowns[world, foot]
        if not state.in_contact[world, foot]:
            own.peak[world, foot] = wp.max(own.peak[world, foot], foot_height(state, world, foot))
    return moving(state, world) * total


def swing(robot: Robot) -> tuple[Term, Term]:
    """The costs of a foot's height: while it moves, and of its peak when it lands."""
    peak, touchdowns = robot.zeros(robot.feet), robot.zeros(robot.feet, dtype=wp.int32)
    own = struct(Swing, height=robot.anatomy.swing_height, peak=peak, touchdowns=touchdowns)
    return Term(_foot_clearance, own), Term(_swing_height, own)


@func
def foot_slip(state: State, world: int) -> float:
    total = float(0.0)
    for foot in range(state.feet.shape[0]):
        if state.in_contact[world, foot]:
            speed = foot_speed(state, world, foot)
            total += speed * speed
    return moving(state, world) * total


@func
def standing(state: State, world: int) -> float:
    """1 where it is told to stand, and has every foot down."""
    for foot in range(state.feet.shape[0]):
        if not state.in_contact[world, foot]:
            return 0.0
    return 1.0 - moving(state, world)


@func
def flight(state: State, world: int) -> float:
    """1 while no foot is down. Air time pays for each foot, so without this cost a run earns more than a walk."""
    for foot in range(state.feet.shape[0]):
        if state.in_contact[world, foot]:
            return 0.0
    return 1.0


@wp.struct
class Stature:
    height: float  # of the free joint over the floor, in the start pose


@func
def _crouch(state: State, own: Stature, world: int) -> float:
    return wp.max(1.0 - trunk_height(state, world) / own.height, 0.0)


def crouch(robot: Robot) -> Term:
    """The share of its start height by which the trunk has sunk."""
    sim = robot.sim
    return Term(_crouch, struct(Stature, height=sim.start.xpos[sim.root, 2] - robot.anatomy.floor_height))
