"""Find all that an object remembers, by following its attributes, closures and packed launches.

Nothing has to declare its state, so a plugin's arrays, and those of a term that is added later, are found too.
"""

import contextlib
import copy
import dataclasses
import logging
import operator
import random
import types
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import warp as wp

from servowarp.errors import ServowarpError
from servowarp.settings import Settings

_SCALARS = (type(None), int, float, complex, str, bytes, range, slice, np.generic, Enum, PurePath)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_STATELESS = (type, types.ModuleType, types.BuiltinFunctionType, logging.Logger, np.dtype, np.ufunc, Settings)
Setter = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True)
class Cell:
    """One array or value that may change."""

    path: str
    read: Callable[[], Any]
    """A copy on the host."""
    write: Setter
    layout: tuple[Any, ...] = ()
    """An array's shape and the size of its items."""


def write_array(live: wp.array, values: np.ndarray) -> None:
    if live.device.is_cpu:
        live.numpy()[...] = values
    else:
        live.assign(np.ascontiguousarray(np.broadcast_to(values, (len(live), *values.shape[1:]))))


def find_cells(owner: Any, names: Sequence[str], leave: Callable[[Any], bool]) -> list[Cell]:
    """What these attributes lead to, in an order that is the same for all objects that were built alike.

    The search stops at whatever `leave` is true of. An object that cannot be looked into is refused.
    """
    cells: list[Cell] = []
    seen = {id(owner): owner}  # it holds them, so that no id is used again

    def visit(path: str, value: Any, replace: Setter | None) -> None:
        if _is_fixed(value):
            if replace:
                cells.append(Cell(path, lambda: value, replace))
        elif id(value) not in seen and not isinstance(value, _STATELESS) and not leave(value):
            seen[id(value)] = value
            if cell := _cell(path, value):
                cells.append(cell)
            else:
                for step, part, setter in _parts(path, value):
                    visit(path + step, part, setter)

    for name in names:
        visit(name, getattr(owner, name), partial(setattr, owner, name))
    return cells


def _is_fixed(value: Any) -> bool:
    return all(map(_is_fixed, value)) if isinstance(value, tuple | frozenset) else isinstance(value, _SCALARS)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    return all(map(_is_plain, value)) if isinstance(value, _COLLECTIONS) else isinstance(value, _SCALARS)


def _refill(live: Any, saved: Any) -> None:
    """In place, since others may hold the same collection."""
    if live != saved:
        live.clear()
        (live.update if isinstance(live, dict | set) else live.extend)(copy.deepcopy(saved))


def _cell(path: str, value: Any) -> Cell | None:
    if isinstance(value, wp.array) and value.size:
        layout = value.shape, wp.types.type_size_in_bytes(value.dtype)
        return Cell(path, lambda: value.numpy().copy(), partial(write_array, value), layout)
    if isinstance(value, np.ndarray) and value.flags.writeable and value.dtype != object:
        return Cell(path, value.copy, partial(np.copyto, value), (value.shape, value.itemsize))
    if isinstance(value, list | dict | set | deque) and _is_plain(value):
        return Cell(path, partial(copy.deepcopy, value), partial(_refill, value))
    if isinstance(value, np.random.Generator):
        return Cell(path, lambda: value.bit_generator.state, partial(setattr, value.bit_generator, "state"))
    if isinstance(value, np.random.RandomState):
        return Cell(path, value.get_state, value.set_state)
    if isinstance(value, random.Random):
        return Cell(path, value.getstate, value.setstate)
    return None


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any, Setter | None]]:
    """What an object holds, each with the way to replace it, if there is one."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield f"[{key!r}]", value[key], partial(operator.setitem, value, key)  # type: ignore[call-overload]
    elif isinstance(value, tuple | deque):
        yield from ((f"[{index}]", item, None) for index, item in enumerate(value))
    elif isinstance(value, types.MethodType):
        yield "", value.__self__, None
    elif isinstance(value, partial):
        yield "", (value.func, *value.args, *value.keywords.values()), None
    elif isinstance(value, types.FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that was never assigned
                yield f".{name}", cell.cell_contents, partial(setattr, cell, "cell_contents")
        yield "", value.__defaults__, None
    elif isinstance(value, wp.Launch):
        yield "", tuple(getattr(value, "arguments", None) or getattr(value, "fwd_args", None) or ()), None
    elif isinstance(getattr(getattr(value, "_cls", None), "vars", None), dict):  # a Warp struct
        yield from ((f".{name}", getattr(value, name), None) for name in value._cls.vars)
    elif type(value).__module__.partition(".")[0] in ("warp", "ctypes") or isinstance(value, np.ndarray):
        return  # kernels, devices, graphs, numbers, and arrays that are empty or read-only
    elif _is_open(value):
        frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
        for name, part in vars(value).items():
            yield f".{name}", part, None if frozen else partial(setattr, value, name)
    else:
        raise ServowarpError(
            f"the state cannot be saved: {path} is a {type(value).__name__}, which cannot be looked into. "
            "An actuator must keep its state in Warp or NumPy arrays, or in plain Python values"
        )


def _is_open(value: Any) -> bool:
    """Whether `vars` shows all of it: no base class is written in C or has slots."""
    if isinstance(value, types.SimpleNamespace):
        return True
    bases = type(value).__mro__[:-1]
    has_slots = any(vars(base).get("__slots__") for base in bases)
    is_native = any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in bases)
    return hasattr(value, "__dict__") and not has_slots and not is_native
