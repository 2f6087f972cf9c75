"""The one file that holds a run: its config, its progress, and the learner's state."""

import io
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from servowarp.errors import ServowarpError
from servowarp.files import naming, write_whole
from servowarp.training.config import CHECKPOINT, RUN_FORMAT, TrainConfig, recorded_config


@dataclass(frozen=True)
class Checkpoint:
    config: TrainConfig
    learner: dict[str, Any]
    iterations: int = 0
    """Finished so far."""
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0

    def save(self, path: Path) -> None:
        content = io.BytesIO()
        torch.save(vars(self) | {"format": RUN_FORMAT, "config": self.config.model_dump(mode="json")}, content)
        write_whole(path, content.getvalue())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """From the file, or its run's folder. Only tensors and plain data are read: no code in it can run."""
        path = Path(path) / CHECKPOINT if Path(path).is_dir() else Path(path)
        with naming(path):
            if not path.is_file():
                raise ServowarpError("no such checkpoint; give the folder of a run of `servowarp train`")
            try:
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip():  # torch reads no checksum
                        raise zipfile.BadZipFile
                with warnings.catch_warnings(action="ignore"):
                    record = torch.load(path, map_location="cpu", weights_only=True)
            except Exception:  # torch raises whatever its zip and pickle readers do
                raise ServowarpError("not a checkpoint of `servowarp train`, or a damaged one") from None
            if not isinstance(record, dict) or "format" not in record:
                raise ServowarpError("not a checkpoint of `servowarp train`")
            config = TrainConfig(**recorded_config(record))
        return cls(config, record["learner"], record["iterations"], record["wall_seconds"], record["cpu_seconds"])
