"""Play in the gearbox: a free hinge between the motor and the link, with stops at either end of the gap."""

from collections.abc import Mapping

import mujoco

from servowarp.errors import ServowarpError

INERTIA_SHARE = 0.01  # of the motor's armature: the output gear, which keeps a light link from rattling
STOP_STEPS = 2.0  # the time constant of a stop, which is the least that MuJoCo allows
STOP_IMPEDANCE = 0.9999


def backlash_name(joint: str) -> str:
    return f"{joint}_backlash"


def refuse_unfit(model: mujoco.MjModel, name: str) -> None:
    joint = model.joint(name)
    body = model.body(joint.bodyid[0])
    if joint.id != body.jntadr[0] + body.jntnum[0] - 1:
        raise ServowarpError(f"backlash needs {name!r} to be the last joint of its body; give it a body of its own")
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, backlash_name(name)) >= 0:
        raise ServowarpError(f"the model already has a joint {backlash_name(name)!r}; remove it, or the setting")
    if model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_LIMIT:
        raise ServowarpError("backlash needs the limit flag, which the model disables; enable it")


def add_backlash(spec: mujoco.MjSpec, model: mujoco.MjModel, gaps: Mapping[str, float]) -> None:
    """Add each joint's gap, in rad from stop to stop. `model` is `spec` as it was."""
    for name in sorted(gaps, key=lambda name: -model.joint(name).id):  # from the end, so addresses stay valid
        motor = spec.joint(name)
        if motor.armature <= 0:
            raise ServowarpError(f"backlash needs a motor with inertia, and joint {name!r} has no armature; add some")
        reach = gaps[name] / 2 * (180 / mujoco.mjPI if motor.compiler.degree else 1)
        play = motor.parent.add_joint(name=backlash_name(name), type=motor.type, pos=motor.pos, axis=motor.axis)
        if motor.frame:
            play.set_frame(motor.frame)
        # Set in full, since the XML's default class is meant for the servos.
        play.limited, play.range, play.armature = True, [-reach, reach], INERTIA_SHARE * motor.armature
        play.frictionloss = play.ref = play.margin = 0.0
        play.damping = play.stiffness = [0.0, 0.0, 0.0]
        play.solref_limit = [STOP_STEPS * spec.option.timestep, 1.0]
        play.solimp_limit = [0.999, STOP_IMPEDANCE, 0.001, 0.5, 2.0]
        qpos, dof = model.joint(name).qposadr[0] + 1, model.joint(name).dofadr[0] + 1
        for key in spec.keys:
            key.qpos, key.qvel = _with_zero(list(key.qpos), qpos), _with_zero(list(key.qvel), dof)


def _with_zero(values: list[float], index: int) -> list[float]:
    return [*values[:index], 0.0, *values[index:]] if len(values) >= index else values
