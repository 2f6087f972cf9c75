"""Finding a servo: a bundled one by name, or a parameter file."""

from pathlib import Path
from typing import get_args

from servowarp.errors import ServowarpError, suggest
from servowarp.files import naming, read_table
from servowarp.servos.families import families
from servowarp.servos.parameters import FrictionModel
from servowarp.servos.servo import Firmware, Servo


def bundled_firmware() -> dict[str, Firmware]:
    """The firmware of every actuator name that a parameter file may use without spelling it out."""
    return {name: Firmware(**family["firmware"]) for name, family in families().items()}


def bundled_servos() -> dict[str, list[str]]:
    """Each bundled servo's name and friction models."""
    models = {name: [m for m in get_args(FrictionModel) if m in family] for name, family in families().items()}
    return {name: found for name, found in models.items() if found}


def load_servo(source: str | Path | Servo, model: str | None = None) -> Servo:
    """A bundled servo by name (its richest model unless `model` is given), or a parameter file."""
    bundled = bundled_servos()
    if isinstance(source, str) and source.lower() in bundled:
        name = source.lower()
        model = model or bundled[name][-1]
        if model not in bundled[name]:
            raise ServowarpError(f"{name} has no model {model!r}; choose from {', '.join(bundled[name])}")
        return Servo(**families()[name][model] | {"actuator": name, "model": model})

    if isinstance(source, Servo):
        servo = source
    elif Path(source).suffix or Path(source).exists():
        with naming(source):
            table = None if Path(source).is_dir() else read_table(Path(source))
            if table is None or "experiment" in table:
                raise ServowarpError("not a parameter file; give the params.json that `servowarp fit` wrote")
            servo = Servo(**table)
    else:
        raise ServowarpError(f"{str(source)!r} is no bundled servo or file; {suggest(str(source), bundled)}")
    if model not in (None, servo.model):
        raise ServowarpError(f"the servo's file holds model {servo.model}, not {model}; leave `model` out")
    return servo
