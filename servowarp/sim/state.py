"""Saving and restoring all that a run's future depends on."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn

import mujoco
import warp as wp

from servowarp.actuators.drive import Drive
from servowarp.errors import ServowarpError
from servowarp.runtime.memory import Cell, find_cells

_MEND = "restore it into one that was built from the same robot and config"


@dataclass(frozen=True, eq=False)
class SavedState:
    """A copy on the host, which can be pickled and restored any number of times. Its fields are private."""

    _settings: dict[str, Any] = field(repr=False)
    _model: dict[str, int] = field(repr=False)
    _physics: Any = field(repr=False)
    _layout: list[tuple[Any, ...]] = field(repr=False)
    _values: list[Any] = field(repr=False)


class HasState:
    drive: Drive
    _carries: ClassVar[tuple[str, ...]] = ("drive",)
    """The attributes that lead to all state outside the physics engine."""

    def get_state(self) -> SavedState:
        """The whole state of all worlds: physics, servos, battery, parameters and random counters."""
        host: Any = self.drive.host
        cells = self._cells()
        layout, values = [cell.layout for cell in cells], [cell.read() for cell in cells]
        return SavedState(self._settings(), self.drive.model_checksums, host.snapshot(), layout, values)

    def set_state(self, state: SavedState) -> None:
        """Go back to a state from `get_state`, of this object or of one built alike. If refused, nothing changes."""
        if not isinstance(state, SavedState):
            raise ServowarpError(f"expected the result of get_state(), got {type(state).__name__}")
        if difference := _difference(state._settings, self._settings()):
            raise ServowarpError("the state was saved with {} = {!r:.80}, not {!r:.80}; ".format(*difference) + _MEND)
        if difference := _difference(state._model, self.drive.model_checksums):
            raise ServowarpError(f"the state was saved from a model whose {difference[0]} differs; {_MEND}")
        cells = self._cells()
        if [cell.layout for cell in cells] != state._layout:
            pairs = zip(cells, state._layout, strict=False)
            path = next((cell.path for cell, layout in pairs if cell.layout != layout), cells[-1].path)
            raise ServowarpError(
                f"the state holds other arrays, from {path} on. Either it is of another version of servowarp or of a "
                "plugin, or an actuator makes arrays after `allocate`, and must make them there"
            )
        self._restore_physics(state._physics)
        for cell, value in zip(cells, state._values, strict=True):
            cell.write(value)

    def __reduce__(self) -> NoReturn:
        raise ServowarpError(
            f"a {type(self).__name__.strip('_')} holds live memory, and cannot be pickled or copied; "
            "build another from its config, and move get_state() into it"
        )

    def _restore_physics(self, snapshot: Any) -> None:
        self.drive.host.restore(snapshot)  # type: ignore[attr-defined]

    def _settings(self) -> dict[str, Any]:
        """What must be equal where a state is restored."""
        host, plan = self.drive.host, self.drive.plan
        return {
            "engine": type(host).__name__.strip("_"),
            "mujoco version": mujoco.__version__,
            "worlds": host.worlds,
            "joints": [joint.name for joint in plan.joints],
            "actuator": [group.config and group.config.model_dump(mode="json") for group in plan.groups],
            "battery": plan.battery.model_dump(mode="json"),
        }

    def _cells(self) -> list[Cell]:
        host = self.drive.host
        if host.device.is_capturing:
            raise ServowarpError(
                "a state is copied through the host, which a graph cannot do; do it outside the capture"
            )

        def is_the_hosts(value: Any) -> bool:
            if isinstance(value, wp.array):
                return hasattr(value, "owner_array")  # a view of the engine's memory
            return value is host or isinstance(value, mujoco.MjModel | mujoco.MjSpec)

        return find_cells(self, self._carries, is_the_hosts)


def _difference(saved: Any, own: Any, name: str = "") -> tuple[str, Any, Any] | None:
    """The name of the first setting that differs, and its two values."""
    if isinstance(saved, dict) and isinstance(own, dict):
        parts = [(saved.get(key), own.get(key), f"{name}.{key}".lstrip(".")) for key in saved | own]
    elif isinstance(saved, list) and isinstance(own, list) and len(saved) == len(own):
        parts = [(*pair, f"{name}[{index}]") for index, pair in enumerate(zip(saved, own, strict=True))]
    else:
        return None if saved == own else (name, saved, own)
    return next(filter(None, (_difference(*part) for part in parts)), None)
