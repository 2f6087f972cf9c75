"""The one place where an action becomes a joint target."""

from collections.abc import Sequence

import numpy as np
import warp as wp

from servowarp.envs.task import EnvConfig
from servowarp.errors import ServowarpError
from servowarp.runtime.kernels import Floats, Ints1D, Reals, Reals1D, kernel
from servowarp.sim.sim import Sim


@kernel
def to_targets(
    given: Reals,
    columns: Ints1D,
    scale: Reals1D,
    offset: Reals1D,
    home: Reals1D,
    bias: Floats,
    # Out:
    previous_action: Floats,
    action: Floats,
    targets: Reals,
) -> None:
    world = wp.tid()
    for joint in range(given.shape[1]):
        target = offset[joint] + scale[joint] * given[world, joint]
        previous_action[world, joint] = action[world, joint]
        action[world, joint] = float(target - home[joint])
        targets[world, columns[joint]] = target - given.dtype(bias[world, joint])


def driven_columns(sim: Sim, names: Sequence[str] | None) -> list[int]:
    """Each action's column among the `Sim`'s joints. None takes them all."""
    for name in (name for name in names or () if name not in sim.joint_names):
        raise ServowarpError(f"the task drives {name!r}, which has no actuator; widen the actuator's `joints`")
    return [sim.joint_names.index(name) for name in names or sim.joint_names]


def joint_ranges(sim: Sim) -> np.ndarray:
    """(joints, 2) in rad; infinite where a joint has no limits."""
    joints = [sim.model.joint(name) for name in sim.joint_names]
    return np.array([joint.range if joint.limited[0] else (-np.inf, np.inf) for joint in joints])


def scale_and_offset(config: EnvConfig, sim: Sim, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    if config.action_scale == "range":
        low, high = joint_ranges(sim)[columns].T
        if config.action_offset is not None or not np.isfinite(low).all():
            raise ServowarpError('action_scale = "range" needs limits on every joint, and no action_offset')
        return (high - low) / 2, (high + low) / 2
    count = len(columns)
    offset = sim.home[columns] if config.action_offset is None else config.action_offset
    for name, values in (("action_scale", config.action_scale), ("action_offset", offset)):
        if np.shape(values) not in ((), (count,)):
            raise ServowarpError(f"{name} has {np.size(values)} values; give one for each of the {count} joints")
    return np.full(count, config.action_scale, dtype=float), np.array(offset, dtype=float)
