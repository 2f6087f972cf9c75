"""A policy's contract: what it observes, what it drives, and how fast. The fields are the keys of its TOML file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from servowarp.errors import ServowarpError
from servowarp.files import naming, read_table
from servowarp.settings import Integer, Names, Number, Positive, Settings

Kind = Literal[
    "angular_velocity",
    "linear_velocity",
    "gravity",
    "euler",
    "height",
    "joint_position",
    "joint_angle",
    "joint_velocity",
    "last_action",
    "command",
    "phase",
    "sensor",
    "constant",
]
FRAME_KINDS = ("angular_velocity", "linear_velocity", "gravity", "euler", "height")
JOINT_KINDS = ("joint_position", "joint_angle", "joint_velocity")

# What mjlab, Isaac Lab, legged_gym and MuJoCo Playground call each kind.
_ALIASES: dict[Kind, tuple[str, ...]] = {
    "angular_velocity": ("base_ang_vel", "ang_vel", "imu_ang_vel", "gyro"),
    "linear_velocity": ("base_lin_vel", "lin_vel", "imu_lin_vel", "linvel", "local_linvel"),
    "gravity": ("projected_gravity",),
    "euler": (),
    "height": ("base_height", "base_pos_z"),
    "joint_position": ("joint_pos", "joint_pos_rel", "dof_pos"),
    "joint_angle": (),
    "joint_velocity": ("joint_vel", "joint_vel_rel", "dof_vel"),
    "last_action": ("actions", "action", "last_actions", "last_act"),
    "command": ("commands", "velocity_command", "velocity_commands", "twist"),
    "phase": ("gait_phase",),
    "sensor": (),
    "constant": ("zeros",),
}
KINDS: dict[str, Kind] = {name: kind for kind, names in _ALIASES.items() for name in (kind, *names)}
"""By the name of a term that needs no `kind`."""

# The keys that only some kinds read.
_READ_BY = {
    "frame": FRAME_KINDS,
    "joints": JOINT_KINDS,
    "size": ("constant", "height"),
    "value": ("constant", "phase"),
    "period": ("phase",),
    "shifts": ("phase",),
    "order": ("phase",),
    "sensor": ("sensor",),
}


def _as_bounds(given: Any) -> Any:
    return (-given, given) if type(given) in (int, float) else given


def _in_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("give a positive number, or [low, high] with low below high")
    return bounds


Bounds = Annotated[tuple[Number, Number], BeforeValidator(_as_bounds), AfterValidator(_in_order)]
Numbers = Annotated[tuple[Number, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])]
Frames = Annotated[Integer, Field(ge=1, le=1000)]


class Term(Settings):
    """One part of the observation: `scale * clip(reading - offset)`."""

    kind: Kind | None = None
    """None goes by the term's name."""
    scale: Numbers = (1.0,)
    """One for all values, or one for each."""
    offset: Numbers = (0.0,)
    clip: Bounds | None = None
    history: Frames | None = None
    """None takes the contract's."""
    frame: str | None = None
    """A site or body, as "NAME", "site:NAME" or "body:NAME". None takes the contract's `imu`."""
    joints: Names | None = None
    """None takes the contract's `observed_joints`."""
    size: Annotated[Integer, Field(ge=1, le=100_000)] | None = None
    """How many times a constant or a height is repeated."""
    value: Numbers | None = None
    """A constant's values, or what a phase reads while the command is zero."""
    period: Positive | None = None
    """s of one gait cycle."""
    shifts: Annotated[Numbers, Field(min_length=1)] = (0.0,)
    """Of each phase, in cycles."""
    order: Literal["sin_cos", "cos_sin"] = "sin_cos"
    sensor: str | None = None
    """The name of one of the MJCF's sensors."""


class Contract(Settings):
    """`target = default_pose + action_scale * clip(action)`. None is for what is not stated."""

    joint_names: Names | None = None
    """The joints that the trainer knew, in its order."""
    joints: Names | None = None
    """Names or patterns of the driven joints, in the order of the actions."""
    observed_joints: Names | None = None
    default_pose: Sequence[Number] | dict[str, Number] | str | None = None
    """rad: a list, a table by name or pattern, or the name of a keyframe."""
    action_scale: Number | Sequence[Number] | dict[str, Number] | None = None
    action_clip: Bounds | None = None
    stiffness: Number | Sequence[Number] | dict[str, Number] | None = None
    """N·m/rad of the PD that it was trained under."""
    damping: Number | Sequence[Number] | dict[str, Number] | None = None
    rate: Annotated[Positive, Field(ge=1, le=10_000)] | None = None
    """Hz."""
    timestep: Annotated[Positive, Field(ge=1e-6, le=1)] | None = None
    imu: str | None = None
    observations: Names | None = None
    """The names of the terms, in order."""
    terms: dict[str, Term] = Field(default_factory=dict)
    clip: Bounds | None = None
    """Of the whole observation, after scaling."""
    history: Frames = 1
    history_layout: Literal["terms", "frames"] | None = None
    """Each term's past in one piece, or one whole frame after another."""
    history_order: Literal["oldest_first", "newest_first"] | None = None
    history_start: Literal["repeat", "zeros"] | None = None
    """What stands for the time before a reset."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.joint_names or ()
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"joint_names has {name!r} twice")
        for name, term in self.terms.items():
            kind = term.kind or KINDS.get(name)
            for key in (key for key in _READ_BY if getattr(term, key) != Term.model_fields[key].default):
                if kind and kind not in _READ_BY[key]:
                    raise ValueError(f"terms.{name}: {key} means nothing to a term of kind {kind!r}; take it out")
        return self

    def table(self) -> dict[str, Any]:
        """The keys that are stated, as plain data."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def overlaid(self, other: "Contract") -> "Contract":
        """With what `other` states on top, key by key within each term."""
        own, new = self.table(), other.table()
        terms = own.get("terms", {})
        if other.observations:
            terms = {name: term for name, term in terms.items() if name in other.observations}
        if "history" in new:
            terms = {name: {key: v for key, v in term.items() if key != "history"} for name, term in terms.items()}
        for name, term in new.get("terms", {}).items():
            terms[name] = terms.get(name, {}) | term
        return Contract(**own | new | {"terms": terms})


ContractSource = str | Path | Mapping[str, Any]


def read_contract(source: ContractSource) -> Contract:
    """From a TOML or JSON file, or from its keys."""
    if isinstance(source, Mapping):
        with naming("contract"):
            return Contract(**source)
    if not isinstance(source, str | Path):
        raise ServowarpError(f"contract must be a file or a dict of its keys, not a {type(source).__name__}")
    with naming(source):
        return Contract(**read_table(Path(source).expanduser()))


def as_table(source: ContractSource | None) -> dict[str, Any] | None:
    """For a config to hold, so that its result repeats without the file."""
    return None if source is None else read_contract(source).table()
