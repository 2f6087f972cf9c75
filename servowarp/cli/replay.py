"""The options of `servowarp probe replay`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from servowarp.cli.log_options import with_column_options


@with_column_options
def replay(
    log: Annotated[Path | None, Argument(help="A robot's CSV log, or a LeRobot dataset.")] = None,
    *,
    reading: dict[str, Any],
) -> dict[str, Any]:
    """Replay a fixed or hung robot's log: does the simulation match it? Takes 8 worlds by default."""
    return reading | {"log": log}
