"""Making the actuators that were only named, or not even that, suit a robot that we have not seen."""

import re

from servowarp.actuators.groups import compile_spec
from servowarp.actuators.mjcf.joints import Joint, other_transmissions, read_joints
from servowarp.files import naming
from servowarp.sim.config import SimConfig


def _read(setup: SimConfig) -> tuple[list[Joint], bool]:
    """The joints that a servo can drive, and whether the XML's actuators drive anything else."""
    with naming(setup.robot):
        model = compile_spec(setup.load_spec())
        joints = read_joints(model)
    usable = [joint for joint in joints if not joint.unsupported]
    return usable, len(usable) < len(joints) or bool(other_transmissions(model))


def has_own_pd(setup: SimConfig) -> bool:
    """Whether `pd` can take its gains from the XML."""
    return all(joint.kp and not joint.has_dynamics for joint in _read(setup)[0])


def on_hinges(setup: SimConfig) -> SimConfig:
    """With a gripper's slide or tendon left to the XML's own actuator. The summary then lists it."""
    usable, has_others = _read(setup)
    if not (usable and has_others):
        return setup
    names = [re.escape(joint.name) for joint in usable]
    return setup.replace(actuator=[group.replace(joints=group.joints or names) for group in setup.groups])
