"""Share a model's joints out among actuator configs, and prepare its spec for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco

from servowarp.actuators.base import Actuator, ActuatorConfig
from servowarp.actuators.battery import Battery
from servowarp.actuators.builtin.native import NativeActuator
from servowarp.actuators.mjcf.backlash import add_backlash, is_play, refuse_unfit, refuse_weightless
from servowarp.actuators.mjcf.joints import (
    Joint,
    convert_to_motors,
    match_names,
    read_joints,
    refuse_other_transmissions,
)
from servowarp.errors import ServowarpError
from servowarp.ranges import Range, as_range


@dataclass(frozen=True)
class Group:
    config: ActuatorConfig | None
    """None for the joints that keep the XML's actuators."""
    actuator: Actuator
    columns: list[int]

    @property
    def delay(self) -> Range:
        if self.config is None or self.config.delay is None:
            return self.actuator.own_delay or as_range(0.0)
        return as_range(self.config.delay, "step")

    @property
    def backlash(self) -> float:
        return (self.config.backlash or self.actuator.own_backlash) if self.config else 0.0

    @property
    def armature_scale(self) -> Range:
        return as_range(self.config.armature_scale if self.config else 1.0, "episode")

    @property
    def changes_armature(self) -> bool:
        scale = self.armature_scale
        return (scale.low, scale.high) != (1, 1) or "dof_armature" in self.actuator.writes

    @property
    def written_fields(self) -> set[str]:
        """The `mjModel` fields that are overwritten on its joints."""
        return {*self.actuator.writes, *["dof_armature"] * self.changes_armature}


@dataclass(frozen=True)
class Plan:
    """A spec's actuated joints, in its joint order, and who drives which."""

    joints: list[Joint]
    groups: list[Group]
    battery: Battery

    def group_of(self, column: int) -> Group:
        return next(group for group in self.groups if column in group.columns)


def compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    try:
        return spec.compile()
    except ValueError as error:
        raise ServowarpError(f"MuJoCo cannot compile the model: {' '.join(str(error).split())}") from None


def prepare(
    spec: mujoco.MjSpec, configs: Sequence[ActuatorConfig], battery: Battery, *, leave_others: bool = False
) -> Plan:
    """Edit `spec` in place. Nothing is edited unless every config fits the model.

    With `leave_others`, joints that no config names stay out of the plan: the host writes their `ctrl`.
    """
    original = compile_spec(spec)
    joints = read_joints(original)
    if len(original.actuator_trntype) == 0:  # then every hinge was listed
        names = {joint.name for joint in joints}
        joints = [joint for joint in joints if not is_play(joint.name, names)]
    groups: list[Group] = []
    owners: dict[int, int] = {}
    for number, config in enumerate(configs, start=1):
        columns = _choose(config, joints, original)
        for column in columns:
            if owners.setdefault(column, number) != number:
                raise ServowarpError(
                    f"joint {joints[column].name!r} is matched twice, by actuator groups {owners[column]} and "
                    f"{number}; narrow their `joints`"
                )
        groups.append(Group(config, config.build([joints[column] for column in columns], battery), columns))

    unnamed = [column for column in range(len(joints)) if column not in owners]
    if unnamed and (leave_others or len(original.actuator_trntype) == 0):  # without actuators they stay passive
        renumbered = {old: new for new, old in enumerate(sorted(owners))}
        joints = [joints[old] for old in renumbered]
        groups = [Group(g.config, g.actuator, [renumbered[old] for old in g.columns]) for g in groups]
    elif unnamed:
        groups.append(Group(None, NativeActuator([joints[column] for column in unnamed]), unnamed))

    gaps = {joints[c].name: group.backlash for group in groups if group.backlash for c in group.columns}
    refuse_unfit(original, gaps)
    convert_to_motors(spec, original, [joints[c].name for group in groups if group.config for c in group.columns])
    for group in groups:
        group.actuator.prepare(spec)
    refuse_weightless(spec, gaps)
    add_backlash(spec, original, gaps)
    return Plan(joints, groups, battery)


def _choose(config: ActuatorConfig, joints: Sequence[Joint], model: mujoco.MjModel) -> list[int]:
    if config.joints is None:
        refuse_other_transmissions(model)
        columns = list(range(len(joints)))
    else:
        columns = match_names(config.joints, [joint.name for joint in joints], "actuated joint")
    for column in columns:
        if joints[column].unsupported:
            raise ServowarpError(
                f"joint {joints[column].name!r} is not supported: {joints[column].unsupported}. "
                "Leave it out of `joints`, and it keeps what the XML says"
            )
    return columns
