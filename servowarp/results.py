"""What every experiment returns, and its `result.json`."""

import math
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from servowarp.files import write_json

FORMAT = 1


def library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("servowarp", "mujoco", "mujoco-warp", "warp-lang", "numpy")}


@dataclass(frozen=True)
class Result:
    """Plain data, ready for JSON. Reports are drawn from this alone."""

    experiment: str
    config: dict[str, Any]
    """Everything resolved, so that feeding it back repeats the run."""
    results: dict[str, Any]
    versions: dict[str, str] = field(default_factory=library_versions)

    def __post_init__(self) -> None:
        object.__setattr__(self, "results", plain(self.results))

    def save(self, path: Path | str) -> None:
        write_json(Path(path), {"format": FORMAT, **vars(self)})


def plain(value: Any) -> Any:
    """NumPy values as Python's, and None for what could not be measured (NaN)."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
