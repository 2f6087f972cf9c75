"""The options of `servowarp probe replay`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from servowarp.cli.options import pairs


def replay(
    log: Annotated[Path | None, Argument(help="A CSV with a time, and JOINT_target and JOINT_position.")] = None,
    angle_unit: Annotated[str | None, Option(help="rad, deg or ticks, for angle columns that name no unit.")] = None,
    ticks_per_turn: Annotated[float | None, Option(help="Encoder ticks in one turn.")] = None,
    zero: Annotated[float | None, Option(help="What the log reads at the model's zero.")] = None,
    time_unit: Annotated[str | None, Option(help="s, ms, us or ns, for a time column that names no unit.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, where the file leaves it open.")] = None,
    column: Annotated[
        list[str] | None, Option(help="time=NAME, JOINT.target=NAME or JOINT.position=NAME; may repeat.")
    ] = None,
    flip: Annotated[
        list[str] | None, Option(help="An angle that counts the other way round, as JOINT.position; may repeat.")
    ] = None,
    between_targets: Annotated[
        str | None, Option(help="hold, or interpolate if the log samples faster commands. [default: hold]")
    ] = None,
) -> dict[str, Any]:
    """Replay a fixed or hung robot's log: does the simulation match it? Takes 8 worlds by default."""
    angles = {"angle_unit": angle_unit, "ticks_per_turn": ticks_per_turn, "zero": zero}
    return angles | {
        "log": log,
        "time_unit": time_unit,
        "decimal": decimal,
        "columns": pairs("--column", column) or None,
        "flip": flip or None,
        "between_targets": between_targets,
    }
