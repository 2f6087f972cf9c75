"""The options that say how to read logs, shared by `fit` and `score`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from servowarp.cli.options import given, pairs

_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "mass": (float, "KG", "The mass at the end of the arm, in place of the logs' own."),
    "length": (float, "M", "From the shaft to that mass, in place of the logs' own."),
    "arm_mass": (float, "KG", "The arm's own mass, in place of the logs' own."),
    "kp": (float, "GAIN", "The firmware's gain, in place of the logs' own."),
    "voltage": (float, "V", "The supply, in place of the logs' own."),
    "angle_unit": (str, "rad|deg|ticks", "For angle columns that name no unit."),
    "ticks_per_turn": (float, "N", "Encoder ticks in one turn."),
    "zero": (float, "READING", "What the log reads with the arm hanging down."),
    "time_unit": (str, "s|ms|us|ns", "For a time column that names no unit."),
    "decimal": (str, ".|,", "The decimal mark, where a file leaves it open."),
    "column": (list[str], "ROLE=NAME", "A column for time, position, target, enabled or volts. May repeat."),
    "flip": (list[str], "position|target", "An angle that counts the other way round. May repeat."),
    "between_targets": (str, "hold|interpolate", "Interpolate if the log samples faster commands.  [default: hold]"),
}


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `reading` parameter by the options, and pass it those that were given."""

    @wraps(command)
    def wrapped(**arguments: Any) -> None:
        reading = given(**{name: arguments.pop(name) for name in _OPTIONS})
        if "column" in reading:
            reading["columns"] = pairs("--column", reading.pop("column"))
        command(**arguments, reading=reading)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text)],
        )
        for name, (kind, metavar, text) in _OPTIONS.items()
    ]
    wrapped.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {each.name: each.annotation for each in own + added}
    return wrapped
