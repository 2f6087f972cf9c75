"""The public surface as lines of text. Run this file as a module to add what is new to `stored/surface.txt`."""

import ast
import dataclasses
import importlib
import inspect
import textwrap
from importlib.util import find_spec
from pathlib import Path

import typer
from pydantic import BaseModel

from servowarp import results
from servowarp.cli import app

PINNED = Path(__file__).parent / "stored" / "surface.txt"
PACKAGES = ("", ".actuators", ".envs", ".export", ".identification", ".probes", ".reports", ".training")
MJLAB = "servowarp.integrations.mjlab"
RESULTS = (f"servowarp.results.{name}" for name in results.__all__ if name.endswith("Result"))
NAMED = ("servowarp.integrations.gymnasium.ServoWrapper", "servowarp.integrations.rsl_rl.RslRlEnv", *RESULTS)


def arguments(name, function):
    """A positional argument keeps its place, and an optional one stays optional."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self":
            where = f"{place}: " if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}({where}{parameter.name}{'' if parameter.default is parameter.empty else '='})"


def attributes(cls):
    """The names that a class's methods assign to `self`."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def class_members(name, cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("servowarp")]
    declared = {key: member for base in ours for key, member in vars(base).items()}
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    if issubclass(cls, BaseModel):
        yield from (f"{name}({key}{'' if field.is_required() else '='})" for key, field in cls.model_fields.items())
        declared = {key: member for key, member in declared.items() if not key.startswith("model_")}
    else:
        fields += [key for base in ours for key in attributes(base)]
        if "__init__" in declared:
            yield from arguments(name, declared["__init__"])
    for key, member in (dict.fromkeys(fields) | declared).items():
        if not key.startswith("_"):
            yield from members(f"{name}.{key}", getattr(cls, key) if isinstance(member, classmethod) else member)


def members(name, value):
    yield name
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from arguments(name, value)
    elif inspect.isclass(value) and value.__module__.startswith("servowarp"):
        yield from class_members(name, value)


def flags(name, command):
    yield name
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    for key, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {key}", inner)


def exported(package):
    module = importlib.import_module(package)
    return {f"{package}.{name}": getattr(module, name) for name in module.__all__}


def reached():
    """The classes of what public objects hand out. Programs read these, and never make one."""
    from servowarp.envs import Env, VelocityConfig

    env = Env(VelocityConfig(worlds=1))
    sim = env.sim
    found = {"Sim.readouts": sim.readouts, "Sim.feet": sim.feet, "Sim.health()": sim.health()}
    found |= {"envs.Env.episodes": env.episodes, "envs.Env.task": env.task}
    for name, value in found.items():
        name = f"servowarp.{name}"
        yield from (line for line in class_members(name, type(value)) if line.startswith(f"{name}."))


def core_surface():
    public = {name: value for suffix in PACKAGES for name, value in exported(f"servowarp{suffix}").items()}
    for name in NAMED:
        module, _, key = name.rpartition(".")
        public[name] = getattr(importlib.import_module(module), key)
    lines = {line for name, value in public.items() for line in members(name, value)}
    return lines | set(flags("servowarp", typer.main.get_command(app))) | set(reached())


def mjlab_surface():
    """Without what our configs inherit from mjlab's, which is its own to change."""
    from mjlab.actuator.actuator import ActuatorCfg

    lines = {line for name, value in exported(MJLAB).items() for line in members(name, value)}
    theirs = tuple(f"{field.name}{end}" for field in dataclasses.fields(ActuatorCfg) for end in ("", ")", "=)"))
    return {line for line in lines if not ("Cfg" in line and line.replace("(", ".").rpartition(".")[2] in theirs)}


def pinned(mjlab=False):
    return {line for line in PINNED.read_text("utf-8").splitlines() if line.startswith(MJLAB) == mjlab}


def assert_kept(promised, now):
    assert sorted(promised - now) == [], "programs may rely on these"
    assert sorted(now - promised) == [], "to make these a promise, run: python -m tests.surface"


if __name__ == "__main__":
    lines = pinned() | pinned(mjlab=True) | (mjlab_surface() if find_spec("mjlab") else core_surface())
    PINNED.write_text("\n".join(sorted(lines)) + "\n", "utf-8")
