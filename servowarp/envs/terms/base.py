"""The kinds of term. Each is a Warp function of the `State` and a world, with a struct of its own if it needs one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from servowarp.envs.task import Mirror


@dataclass(frozen=True)
class Term:
    """`function(state, world)`, or `function(state, own, world)` where `own` is a struct."""

    function: Any
    own: Any = None


@dataclass(frozen=True, kw_only=True)
class Observation(Term):
    """Its function also takes an index, and gives the true value there."""

    size: int
    mirror: Mirror | None = None
    contract: Mapping[str, Any] = field(default_factory=dict)
    """The keys of its term in a policy's contract. There are none where the name says what it is."""


@dataclass(frozen=True)
class Terms:
    observations: Mapping[str, Observation]
    """The actor's, in order. They pass through the sensor model."""
    privileged: Mapping[str, Observation]
    """What the critic sees after the true values of those."""
    rewards: Mapping[str, Term]
    """Each gives a number, and takes its weight from the setting of its name under `rewards`."""
    failures: Mapping[str, Term]
    """Each gives True to end the episode."""
    commands: Mapping[str, Term]
    """Each runs at an episode's start and after every step, and writes its part of `state.commands`."""
    events: Mapping[str, Term]
    """Each runs then too, after the commands."""
    starts: Mapping[str, Term]
    """Each writes its part of `state.start_qpos`, before a reset."""


def signs(*sign: float) -> Mirror:
    """Values that keep their places in a mirror."""
    return Mirror(np.arange(len(sign)), np.array(sign, dtype=np.float32))


def joined(mirrors: Sequence[Mirror | None]) -> Mirror | None:
    """Of values that are laid end to end."""
    source: list[int] = []
    sign: list[float] = []
    for mirror in mirrors:
        if mirror is None:
            return None
        source += [len(sign) + int(index) for index in mirror.source]
        sign += mirror.sign.tolist()
    return Mirror(np.array(source), np.array(sign, dtype=np.float32))


def struct(kind: Any, **values: Any) -> Any:
    """An instance of a `wp.struct`."""
    instance = kind()
    for name, value in values.items():
        setattr(instance, name, value)
    return instance
