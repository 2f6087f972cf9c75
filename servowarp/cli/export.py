"""`servowarp export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from servowarp.cli import train
from servowarp.cli.options import given
from servowarp.cli.tuning_options import with_tuning_options
from servowarp.errors import ServowarpError


@with_tuning_options(without=("delay",))
def export(
    checkpoint: Annotated[Path | None, Argument(help="A training run, to export its policy instead.")] = None,
    servo: Annotated[str | None, Option(help="A bundled servo or a parameter file.")] = None,
    model: Annotated[str | None, Option(help="m1 to m6. [default: the servo's richest]")] = None,
    kp: Annotated[float | None, Option(help="The firmware's gain. [default: the usual one]")] = None,
    voltage: Annotated[float | None, Option(help="V. [default: the usual one]")] = None,
    load: Annotated[float | None, Option(help="The most N·m on the joint. [default: 30% of stall]")] = None,
    timestep: Annotated[float | None, Option(help="Of your model, s. [default: that of --robot, or 0.002]")] = None,
    native: Annotated[str | None, Option(help="closest, position or dcmotor. [default: closest]")] = None,
    name: Annotated[str | None, Option(help="Of the default class. [default: the servo's, if it is free]")] = None,
    robot: Annotated[
        str | None, Option(help="The MJCF that will include it: take its timestep and a free name, and compile it.")
    ] = None,
    stateful: Annotated[
        bool | None, Option(help="Keep the delay and the speed limit, which jerk a joint that does not start at 0.")
    ] = None,
    config: Annotated[Path | None, Option(help="An export's result.json to repeat.")] = None,
    out: Annotated[
        Path | None, Option(help="A servo's folder, or a policy's file. [default: runs/export, or policy.onnx]")
    ] = None,
    *,
    tuning: dict[str, Any],
) -> None:
    """Write a servo as the closest native MuJoCo actuator, with its error. Or write a trained policy as ONNX."""
    options = given(servo=servo, model=model, kp=kp, voltage=voltage, load=load, timestep=timestep, native=native)
    options |= given(name=name, robot=robot, stateful=stateful) | tuning
    if checkpoint is None:
        _export_servo(options, config, out or Path("runs/export"))
    elif options or config or not checkpoint.exists():
        raise ServowarpError(
            f"{checkpoint}: give either an existing training run, or a servo as --servo NAME with its options"
        )
    else:
        train.export(checkpoint, out or Path("policy.onnx"))


def _export_servo(options: dict[str, Any], config: Path | None, out: Path) -> None:
    from servowarp.export import export_servo
    from servowarp.files import check_folder
    from servowarp.reports import publish
    from servowarp.results import ExportResult

    if config:
        earlier = ExportResult.load(config).config
        if options.keys() & {"preset", "registers"}:  # they go over the recorded gain, which becomes the usual one
            earlier["servo"]["firmware"]["kp"] = earlier.pop("kp")
        options = earlier | options
    if "servo" not in options:
        raise ServowarpError("name a servo with --servo; `servowarp servos` lists the bundled ones")
    check_folder(out)
    publish(export_servo(**options), out)
