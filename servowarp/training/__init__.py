"""Train, evaluate and compare policies. `evaluate` needs no torch; the rest is for the `train` extra."""

import importlib
from typing import TYPE_CHECKING, Any

from servowarp.errors import ServowarpError

if TYPE_CHECKING:
    from servowarp.training.comparison import compare
    from servowarp.training.config import Ppo, TrainConfig
    from servowarp.training.evaluation import evaluate
    from servowarp.training.grid import launch
    from servowarp.training.onnx_export import export
    from servowarp.training.trainer import train

_HOMES = {
    "Ppo": "config",
    "TrainConfig": "config",
    "compare": "comparison",
    "evaluate": "evaluation",
    "export": "onnx_export",
    "launch": "grid",
    "train": "trainer",
}
_EXTRA = ("torch", "rsl_rl", "tensordict", "tensorboard", "onnx")

__all__ = ["Ppo", "TrainConfig", "compare", "evaluate", "export", "launch", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'servowarp.training' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"servowarp.training.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        if missing not in _EXTRA:
            raise
        raise ServowarpError(f"{name} needs {missing}: in servowarp's folder, pip install '.[train]'") from None
