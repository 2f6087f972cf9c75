"""Gravity compensation in an MJCF, which a real servo does not get for free."""

from collections.abc import Collection

import mujoco
import numpy as np


def drop_compensation(spec: mujoco.MjSpec, model: mujoco.MjModel, servos: Collection[str]) -> list[str]:
    """Let these joints' motors carry what the XML's actuators compensated. Gives a sentence for each finding."""
    dropped, kept = [], []
    joints = [model.joint(name).id for name in servos]
    for body in np.flatnonzero(model.body_gravcomp).tolist():
        chain = _ancestors(model, body)
        carriers = [joint for joint in joints if model.jnt_bodyid[joint] in chain]
        name = model.body(body).name or f"body {body}"
        if model.jnt_actgravcomp[carriers].any():
            spec.bodies[body].gravcomp = 0.0
            dropped.append(name)
        elif carriers:
            kept.append(name)
    notes = []
    if dropped:
        notes.append(f"The XML's actuators compensate the weight of {', '.join(dropped)}; the servos carry it instead.")
    if kept:
        notes.append(
            f"`gravcomp` takes the weight of {', '.join(kept)} off the servos; remove it unless the robot has a "
            "counterbalance."
        )
    return notes


def _ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    return [body, *_ancestors(model, model.body_parentid[body])] if body else []
