"""The bundled servos' files.

A file has `title`, `source`, `[firmware]` and a table for each friction model. It may also have:

    control_table   a file in data/control_tables
    aliases         what others' parameter files call this servo
    variants        bundled servos that look the same, but are made for another voltage
    [datasheet]     the fields of `Datasheet`
    [defaults]      for parameters that a parameter file leaves out
    like            a servo whose keys it takes where it has none. It takes the models only if it has none at all;
                    a model's table may say `like` for itself
"""

import tomllib
from functools import cache
from typing import Any, get_args

from servowarp.files import DATA
from servowarp.servos.datasheet import Datasheet
from servowarp.servos.parameters import FrictionModel

MODELS: tuple[str, ...] = get_args(FrictionModel)


@cache
def families() -> dict[str, dict[str, Any]]:
    """By name, with every `like` filled in."""
    files = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(DATA.glob("servos/*.toml"))}
    return {name: _filled_in(name, files) for name in sorted(files)}


def _filled_in(name: str, files: dict[str, dict[str, Any]]) -> dict[str, Any]:
    own = dict(files[name])
    for model in own.keys() & MODELS:
        figures = dict(own[model])
        own[model] = (_filled_in(figures.pop("like"), files)[model] if "like" in figures else {}) | figures
    if "like" not in own:
        return own
    not_taken = {"aliases", *(("source", *MODELS) if own.keys() & MODELS else ())}
    taken = {key: value for key, value in _filled_in(own["like"], files).items() if key not in not_taken}
    return taken | own | {"firmware": taken["firmware"] | own.get("firmware", {})}


def bundled_name(name: str) -> str:
    """Ours for an alias. Any other name stays as it is."""
    return next((ours for ours, family in families().items() if name.lower() in family.get("aliases", ())), name)


def same_servo(first: str, second: str) -> bool:
    """Whether two names mean one servo under one firmware, as `sts3215` and `sts3215_7v4` do."""
    return _plainest_name(first) == _plainest_name(second)


def _plainest_name(name: str) -> str:
    name = bundled_name(name).lower()
    family = families().get(name, {})
    is_refit = (
        "like" in family and family["firmware"]["error_gain"] == families()[family["like"]]["firmware"]["error_gain"]
    )
    return _plainest_name(family["like"]) if is_refit else name


def datasheet_of(name: str) -> Datasheet | None:
    figures = families().get(name, {}).get("datasheet")
    return Datasheet(**figures) if figures else None
