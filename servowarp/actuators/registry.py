"""Actuators by name. Ours and other packages' alike come through one entry point group."""

from collections.abc import Mapping
from typing import Any

from servowarp.actuators.base import ActuatorConfig
from servowarp.errors import ServowarpError
from servowarp.plugins import Registry

ENTRY_POINT_GROUP = "servowarp.actuators"
_ACTUATORS = Registry("actuator", ENTRY_POINT_GROUP, ActuatorConfig, key="type")  # type: ignore[type-abstract]


def actuator_names() -> list[str]:
    return _ACTUATORS.names()


def register(config: type[ActuatorConfig]) -> type[ActuatorConfig]:
    """Make a config class known in this process, under the default of its `type`. Usable as a decorator."""
    return _ACTUATORS.register(config)


def actuator_class(name: str) -> type[ActuatorConfig]:
    return _ACTUATORS.find(name)


def parse_actuator(value: Any) -> ActuatorConfig:
    """A config from itself, or from a table with a `type`."""
    if isinstance(value, ActuatorConfig):
        return value
    if not isinstance(value, Mapping):
        raise ServowarpError(f"expected an actuator's name, config or table, got {value!r:.60}")
    if not isinstance(value.get("type"), str):
        raise ServowarpError(f"'type' is missing; choose from {', '.join(actuator_names())}")
    return actuator_class(value["type"])(**value)
