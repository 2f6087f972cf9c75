"""What a fit may vary, within which bounds, and the coordinates that the search moves in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError, suggest
from servowarp.identification.rollouts.base import Candidates
from servowarp.servos.parameters import ALWAYS_FITTED, FITTED_ON_REQUEST, FRICTION_PARAMETERS, OFF, PARAMETERS, untie
from servowarp.servos.servo import Firmware, Servo

_GAINS = ("firmware_kd", "firmware_ki")
_ONLY_FIXED = tuple(name for name, row in PARAMETERS.items() if row.source == "file" and not row.search)

Values = Mapping[str, float]
"""By the names of axes. A tied parameter also stands under the names of its parts."""


def parameter_of(axis: str) -> str:
    """A robot's axes have an owner in front."""
    return axis.rpartition(".")[2]


@dataclass(frozen=True)
class Axis:
    """One parameter's range. Its coordinate is logarithmic, so that a step is the same share of any value.

    A parameter that may be 0 has a `knee`, below which the coordinate turns linear.
    """

    low: float
    high: float
    usual: tuple[float, float]
    """Where the search draws its starts."""
    knee: float | None = None

    def encode(self, value: float) -> float:
        return math.log(value) if self.knee is None else math.asinh(value / self.knee)

    def within(self, low: float, high: float) -> "Axis":
        if low == 0 and self.knee is None:
            low = min(self.low, high / 100)  # a logarithm never reaches 0
        start, end = max(self.usual[0], low), min(self.usual[1], high)
        return replace(self, low=low, high=high, usual=(start, end) if start < end else (low, high))

    def place(self, value: float) -> float:
        """The coordinate within the range that is nearest to a servo's value."""
        if value == 0 and self.knee is None:  # the shape of a term that the servo lacks, so any will do
            value = math.sqrt(self.usual[0] * self.usual[1])
        return self.encode(min(max(value, self.low), self.high))


def default_axes(scales: Mapping[str, float]) -> dict[str, Axis]:
    """The table's search ranges, each times its scale. A parameter whose scale is not given has no axis."""
    axes = {}
    for name, row in PARAMETERS.items():
        if (search := row.search) and search.scale in scales:
            scale = scales[search.scale]
            usual = search.usual[0] * scale, search.usual[1] * scale
            axes[name] = Axis(search.low * scale, search.high * scale, usual, search.knee and search.knee * scale)
    return axes


def with_bounds(axes: dict[str, Axis], bounds: Mapping[str, tuple[float, float]]) -> dict[str, Axis]:
    """The axes with a user's bounds in place of ours."""
    return axes | {name: axes[name].within(*ends) for name, ends in bounds.items()}


def _names_in(model: str) -> tuple[str, ...]:
    return *ALWAYS_FITTED, *FITTED_ON_REQUEST, *FRICTION_PARAMETERS[model]


def check_names(fixed: Iterable[str], bounded: Iterable[str], models: Sequence[str]) -> None:
    searched = dict.fromkeys(name for model in models for name in _names_in(model))
    for names, valid in ((fixed, [*searched, *_ONLY_FIXED]), (bounded, [*searched])):
        for name in names:
            if name not in valid:
                raise ServowarpError(f"{name!r} is no parameter of {', '.join(models)}; {suggest(name, valid)}")


class Box(ABC):
    """Free parameters, as a box of coordinates."""

    def __init__(self, free: Mapping[str, Axis]) -> None:
        self.free = dict(free)
        axes = free.values()
        ends = np.array([[axis.encode(end) for end in (axis.low, axis.high, *axis.usual)] for axis in axes])
        self.low, self.high, self._usual_low, self._usual_high = ends.reshape(-1, 4).T
        self._knees, self._least, self._most = np.reshape([(a.knee or 0, a.low, a.high) for a in axes], (-1, 3)).T
        self.lanes = np.arange(len(free))[None]
        """(joints, lanes): the axis whose slope a lane shows on a joint, or -1. Axes of separate joints share one."""

    @abstractmethod
    def candidates(self, points: np.ndarray) -> Candidates: ...

    def values(self, points: np.ndarray) -> np.ndarray:
        """The free parameters at these coordinates."""
        values = np.where(self._knees > 0, np.sinh(points) * self._knees, np.exp(points))
        return np.clip(values, self._least, self._most)

    def named(self, point: np.ndarray) -> Values:
        own = dict(zip(self.free, self.values(point).tolist(), strict=True))
        return own | {part: value for name, value in own.items() for part in _parts(name)}

    def placed(self, values: Values) -> np.ndarray:
        """Where the values of another box lie in this one. What they lack is off."""
        known = (
            (values.get(_parts(name)[0], OFF.get(parameter_of(name), 0.0)), axis) for name, axis in self.free.items()
        )
        return np.array([axis.place(value) for value, axis in known])

    def draw(self, random: np.random.Generator, count: int, reach: np.ndarray | float = 1.0) -> np.ndarray:
        """Random starts, with about `reach` times the usual range of each axis."""
        return random.uniform(self._usual_low, self.clip(self._usual_high + np.log(reach)), (count, len(self.free)))

    def clip(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points, self.low, self.high)


def _parts(axis: str) -> list[str]:
    row = PARAMETERS.get(parameter_of(axis))
    return [axis.removesuffix(row.name) + part for part in row.stands_for] if row and row.stands_for else [axis]


class Space(Box):
    """One model of a servo on a bench."""

    def __init__(
        self, actuator: str, firmware: Firmware, model: str, axes: Mapping[str, Axis], fixed: Mapping[str, float]
    ) -> None:
        """An infinite value in `fixed` lifts a limit."""
        own = (*_names_in(model), *_ONLY_FIXED)
        super().__init__({name: axes[name] for name in own if name in axes and name not in fixed})
        self.model = model
        # A gain of 0 stays out of the file, which BAM can then load.
        idle = {name for name, value in fixed.items() if value == math.inf or (name in _GAINS and not value)}
        self.fixed = {name: fixed[name] for name in own if name in fixed and name not in idle}
        lifted: dict[str, Any] = {name: "off" for name, value in fixed.items() if value == math.inf}
        fields: dict[str, Any] = {"actuator": actuator, "firmware": firmware, "model": model}
        fields |= {name: axis.high for name, axis in self.free.items()} | self.fixed
        self._template, self._axes = Servo(**fields).configured(parameters=lifted), axes
        self._constants = self._template.parameters()

    def fixing(self, **values: float) -> "Space":
        servo = self._template
        return Space(servo.actuator, servo.firmware, self.model, self._axes, self.fixed | values)

    def servo(self, point: np.ndarray) -> Servo:
        return self._template.model_copy(update=dict(zip(self.free, self.values(point).tolist(), strict=True)))

    def candidates(self, points: np.ndarray) -> Candidates:
        constants = np.tile(np.fromiter(self._constants.values(), float)[:, None], len(points))
        free = untie(dict(zip(self.free, self.values(points).T, strict=True)))
        return dict(zip(self._constants, constants, strict=True)) | free

    def point(self, servo: Servo) -> np.ndarray:
        """Where a servo of this model lies, or one of a model that it contains."""
        law = servo.parameters()
        return np.array([axis.place(value_in(law, name)) for name, axis in self.free.items()])


def value_in(law: Mapping[str, float], name: str) -> float:
    """A parameter's value among the law's, which know a tied one only by its parts."""
    return law[(PARAMETERS[name].stands_for or [name])[0]]
