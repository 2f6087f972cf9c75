"""A setting that a curriculum may change: one number, or (from step, value) stages."""

from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, PlainValidator

from servowarp.settings import Integer, Number, Settings

Stages = tuple[tuple[int, float], ...]


class _Stage(Settings):
    step: Integer
    value: Number


def _parse(value: Any) -> float | Stages:
    if not isinstance(value, list | tuple):
        return _Stage(step=0, value=value).value
    if not value or not all(isinstance(stage, list | tuple) and len(stage) == 2 for stage in value):
        raise ValueError("expected a number, or stages such as [[0, -0.1], [12000, -0.2]]")
    stages = [_Stage(step=step, value=level) for step, level in value]
    if stages[0].step != 0 or any(early.step >= late.step for early, late in pairwise(stages)):
        raise ValueError("the stages must start at step 0 and rise")
    return tuple((stage.step, stage.value) for stage in stages)


def levels(setting: float | Stages) -> list[float]:
    return [value for _, value in setting] if isinstance(setting, tuple) else [setting]


def value_at(setting: float | Stages, step: float) -> float:
    if not isinstance(setting, tuple):
        return setting
    return next(value for start, value in reversed(setting) if start <= step)


def _non_negative(setting: float | Stages) -> float | Stages:
    if min(levels(setting)) < 0:
        raise ValueError(f"must not be negative, got {min(levels(setting)):g}")
    return setting


def _at_most_one(setting: float | Stages) -> float | Stages:
    if max(levels(setting)) > 1:
        raise ValueError(f"a share lies between 0 and 1, got {max(levels(setting)):g}")
    return setting


Staged = Annotated[float | Stages, PlainValidator(_parse), PlainSerializer(lambda setting: setting)]
StagedSize = Annotated[Staged, AfterValidator(_non_negative)]
StagedShare = Annotated[StagedSize, AfterValidator(_at_most_one)]
