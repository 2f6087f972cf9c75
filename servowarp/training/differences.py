"""Where configs differ, key by key."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def flatten(table: Any, prefix: str = "") -> dict[str, Any]:
    """Dotted keys. A list of tables is numbered from 1; any other list is one value."""
    if isinstance(table, list) and table and all(isinstance(item, Mapping) for item in table):
        table = dict(enumerate(table, start=1))
    if not isinstance(table, Mapping) or not table:
        return {prefix: table}
    parts = (flatten(value, f"{prefix}.{key}" if prefix else str(key)) for key, value in table.items())
    return {key: value for part in parts for key, value in part.items()}


def differences(sides: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, dict[str, list[Any]]]:
    """For each key that is not the same in all configs, the distinct values on each side; None where absent."""
    flat = {side: [flatten(config) for config in configs] for side, configs in sides.items()}
    found = {}
    for key in sorted({key for configs in flat.values() for config in configs for key in config}):
        values = {side: _distinct([config.get(key) for config in configs]) for side, configs in flat.items()}
        if len(_distinct([value for side in values.values() for value in side])) > 1:
            found[key] = values
    return found


def _distinct(values: Sequence[Any]) -> list[Any]:
    """1 and 1.0 are one value."""
    return list({json.dumps(json.loads(json.dumps(v, default=str), parse_int=float)): v for v in values}.values())
