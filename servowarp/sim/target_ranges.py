"""The range of a joint's position targets, for action spaces."""

import math

import mujoco

from servowarp.actuators.groups import Plan, compile_spec
from servowarp.actuators.mjcf.joints import Joint, Limits, motor_of


def target_range(model: mujoco.MjModel, joint: Joint) -> Limits | None:
    """rad: the joint's range, within the XML's position `ctrlrange`. None where it has neither."""
    compiled, (low, high) = model.joint(joint.name), joint.target_range
    if compiled.limited[0] and max(low, compiled.range[0]) < min(high, compiled.range[1]):
        low, high = max(low, compiled.range[0]), min(high, compiled.range[1])
    return (float(low), float(high)) if math.isfinite(high - low) else None


def show_target_ranges(spec: mujoco.MjSpec, plan: Plan) -> None:
    """Put them in `ctrlrange`, where Gymnasium looks. `ctrllimited` stays off, so that they clip no torque."""
    model = compile_spec(spec)
    for joint in plan.joints:
        motor_of(spec, joint.name).ctrlrange = target_range(model, joint) or (-math.pi, math.pi)
