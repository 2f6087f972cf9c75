"""`servowarp synthesize` and `servowarp trajectories`."""

from pathlib import Path
from typing import Annotated

import typer

from servowarp.cli.options import given

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")]


def synthesize(
    folder: Folder,
    servo: Annotated[str, typer.Option(metavar="NAME", help="A bundled servo, or a parameter file.")],
    model: Annotated[str | None, typer.Option(metavar="m1..m6", help="Which model of a bundled servo.")] = None,
    mass: Annotated[
        list[float] | None, typer.Option(metavar="KG", help="May repeat.  [default: two that suit the servo]")
    ] = None,
    length: Annotated[float | None, typer.Option(metavar="M", help="[default: one that suits the servo]")] = None,
    kp: Annotated[
        list[float] | None, typer.Option(metavar="GAIN", help="May repeat.  [default: three, up to the usual one]")
    ] = None,
    voltage: Annotated[float | None, typer.Option(metavar="V", help="[default: the usual supply]")] = None,
    delay: Annotated[float | None, typer.Option(metavar="S", help="[default: the servo's own]")] = None,
    noise: Annotated[float | None, typer.Option(metavar="RAD", help="Of each reading.  [default: 0.002]")] = None,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
) -> None:
    """Write synthetic pendulum logs of a servo, to try `fit` without a rig."""
    from servowarp.identification import SyntheticConfig, write_synthetic

    options = given(model=model, mass=mass, length=length, kp=kp, voltage=voltage, delay=delay, noise=noise)
    paths = write_synthetic(SyntheticConfig(servo=servo, seed=seed, **options), folder)
    print(f"Wrote {len(paths)} synthetic logs into {folder}")


def trajectories(
    folder: Folder, rate: Annotated[float, typer.Option(metavar="HZ", help="Rows a second.")] = 200.0
) -> None:
    """Write the excitation trajectories as CSV, to play on a real servo."""
    from servowarp.identification import write_trajectories

    for path in write_trajectories(folder, rate):
        print(f"Wrote {path}")
