"""The options of `servowarp probe replay`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from servowarp.cli.log_options import Contacts, Joints, Limits, with_column_options
from servowarp.cli.options import given


@with_column_options
def replay(
    log: Annotated[list[Path] | None, Argument(help="LeRobot datasets, robot CSV files, or folders of them.")] = None,
    joints: Joints = None,
    contacts: Contacts = None,
    limits: Limits = None,
    *,
    reading: dict[str, Any],
) -> dict[str, Any]:
    """Replay a fixed or hung robot's logs: does the simulation match them? Takes 8 worlds by default."""
    sources = log[0] if log and len(log) == 1 else log
    return reading | given(log=sources, joints=joints, contacts=contacts, limits=limits)
