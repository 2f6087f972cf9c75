"""Joints that an equality moves, in a model with no actuators to say which are driven."""

from collections.abc import Collection

import mujoco


def followers(model: mujoco.MjModel, chosen: Collection[str]) -> list[str]:
    """Those of `chosen` that must stay passive, so that joints which are tied together have one servo."""
    ties = [
        (int(first), int(second))  # the first follows the second, and -1 is the ground
        for tie, kind in enumerate(model.eq_type)
        if model.eq_active0[tie] and not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_EQUALITY
        for first, second in _tied(model, tie, kind)
    ]
    families: list[set[int]] = []
    for tie in ties:
        related = [family for family in families if family & set(tie)]
        families = [family for family in families if family not in related] + [set(tie).union(*related)]
    following, passive = {first for first, _ in ties}, []
    for family in families:
        members = sorted(
            (j for j in family if j >= 0 and model.joint(j).name in chosen), key=lambda j: (j in following, j)
        )
        passive += members if -1 in family else members[1:]
    return [model.joint(joint).name for joint in sorted(passive)]


def _tied(model: mujoco.MjModel, tie: int, kind: int) -> list[tuple[int, int]]:
    first, second = model.eq_obj1id[tie], model.eq_obj2id[tie]
    if kind == mujoco.mjtEq.mjEQ_JOINT:
        return [(first, second)]
    if kind == mujoco.mjtEq.mjEQ_TENDON and second < 0 and model.tendon_num[first] == 2:
        at = model.tendon_adr[first]
        if model.wrap_type[at] == mujoco.mjtWrap.mjWRAP_JOINT:  # a fixed tendon of constant length
            return [(model.wrap_objid[at + 1], model.wrap_objid[at])]
    return []
