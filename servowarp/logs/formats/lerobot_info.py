"""A LeRobot dataset's `meta/info.json`."""

from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from servowarp.errors import ServowarpError
from servowarp.files import read_table
from servowarp.logs.sources import INFO
from servowarp.logs.table import NotALog, refuse_lfs_pointer
from servowarp.settings import Positive, Settings


class Info(Settings):
    """The keys that are read. They are the same in v2.0, v2.1 and v3.0."""

    model_config = ConfigDict(extra="ignore")

    robot_type: str | None = None
    fps: Positive | None = None
    total_episodes: int | None = None
    features: dict[str, dict[str, Any]] = Field(default_factory=dict)
    synthetic: bool = False

    def names_of(self, column: str) -> list[str]:
        """The labels of a column's entries. Empty if it has none."""
        return _flattened(self.features.get(column, {}).get("names"))


def read_info(root: Path) -> Info:
    """An empty one, if there is no such file."""
    path = root / INFO
    if not path.is_file():
        return Info()
    try:
        refuse_lfs_pointer(path)
        return Info(**read_table(path))
    except ServowarpError as error:
        raise NotALog(f"{INFO.as_posix()}: {str(error).removeprefix(f'{path}: ')}") from None


def _flattened(names: Any) -> list[str]:
    """Names come as a list, a list of lists, `{"motors": [...]}`, or each name with its place."""
    if isinstance(names, dict):
        by_place = all(isinstance(place, int) for place in names.values())
        names = sorted(names, key=names.__getitem__) if by_place else list(names.values())
    if isinstance(names, list):
        return [name for each in names for name in _flattened(each)]
    return [] if names is None else [str(names)]
