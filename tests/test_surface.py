"""The public surface is a promise. Run this file as a module to add what is new to `stored/surface.txt`."""

import importlib
import inspect
from pathlib import Path

import typer
from pydantic import BaseModel

from servowarp.cli import app

PINNED = Path(__file__).parent / "stored" / "surface.txt"
PACKAGES = ("", ".actuators", ".envs", ".export", ".identification", ".probes", ".reports", ".training")


def arguments(name, function):
    """A positional argument keeps its place, and an optional one stays optional."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self":
            where = f"{place}: " if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}({where}{parameter.name}{'' if parameter.default is parameter.empty else '='})"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from arguments(name, value)
    elif inspect.isclass(value) and issubclass(value, BaseModel):
        for key, field in value.model_fields.items():
            yield f"{name}({key}{'' if field.is_required() else '='})"
    elif inspect.isclass(value):
        for key, member in vars(value).items():
            if key == "__init__":
                yield from arguments(name, member)
            elif not key.startswith("_"):
                yield from members(f"{name}.{key}", member)


def flags(name, command):
    yield name
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    for key, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {key}", inner)


def surface():
    lines = set(flags("servowarp", typer.main.get_command(app)))
    for package in (importlib.import_module(f"servowarp{suffix}") for suffix in PACKAGES):
        for name in package.__all__:
            lines |= set(members(f"{package.__name__}.{name}", getattr(package, name)))
    return lines


def test_nothing_public_is_lost_or_added_by_accident():
    pinned, now = set(PINNED.read_text("utf-8").splitlines()), surface()
    assert sorted(pinned - now) == [], "programs may rely on these"
    assert sorted(now - pinned) == [], "to make these a promise, run: python -m tests.test_surface"


if __name__ == "__main__":
    known = PINNED.read_text("utf-8").splitlines() if PINNED.exists() else []
    PINNED.write_text("\n".join(sorted({*known, *surface()})) + "\n", "utf-8")
