"""Actuators by name. Ours and other packages' alike come through one entry point group."""

from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

from servowarp.actuators.base import ActuatorConfig
from servowarp.errors import ServowarpError, suggest

ENTRY_POINT_GROUP = "servowarp.actuators"
_registered: dict[str, type[ActuatorConfig]] = {}


@cache
def _entry_points() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def actuator_names() -> list[str]:
    return sorted({*_entry_points(), *_registered})


def register(config: type[ActuatorConfig]) -> type[ActuatorConfig]:
    """Make a config class known in this process, under the default of its `type`. Usable as a decorator."""
    name = config.model_fields["type"].default
    if not isinstance(name, str):
        raise ServowarpError(f'{config.__name__} needs a name: add `type: str = "my_actuator"` to it')
    if name in actuator_names() and actuator_class(name).__qualname__ != config.__qualname__:
        raise ServowarpError(f"the actuator name {name!r} is taken by {actuator_class(name).__name__}")
    _registered[name] = config
    return config


def actuator_class(name: str) -> type[ActuatorConfig]:
    if name in _registered:
        return _registered[name]
    if name not in _entry_points():
        raise ServowarpError(f"unknown actuator {name!r}; {suggest(name, actuator_names())}")
    point = _entry_points()[name]
    try:
        config = point.load()
    except Exception as error:  # another package's fault must name that package
        raise ServowarpError(f"actuator {name!r} failed to load from {point.value}: {error!r}") from error
    if not (isinstance(config, type) and issubclass(config, ActuatorConfig)):
        raise ServowarpError(f"actuator {name!r}: {point.value} is not a subclass of ActuatorConfig")
    if config.model_fields["type"].default != name:
        raise ServowarpError(f'actuator {name!r}: {point.value} must declare `type: str = "{name}"`')
    return config


def parse_actuator(value: Any) -> ActuatorConfig:
    """A config from itself, or from a table with a `type`."""
    if isinstance(value, ActuatorConfig):
        return value
    if not isinstance(value, Mapping):
        raise ServowarpError(f"expected an actuator's name, config or table, got {value!r:.60}")
    if not isinstance(value.get("type"), str):
        raise ServowarpError(f"'type' is missing; choose from {', '.join(actuator_names())}")
    return actuator_class(value["type"])(**value)
