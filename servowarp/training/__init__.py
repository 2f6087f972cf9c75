"""Train, evaluate and compare policies. `evaluate` needs no torch; the rest is for the `train` extra."""

from typing import Any

import lazy_loader

from servowarp.errors import ServowarpError

_EXTRA = ("torch", "rsl_rl", "tensordict", "tensorboard", "onnx")

_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """The names in __init__.pyi are imported on first use. One that lacks the extra says how to install it."""
    try:
        return _import(name)
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        if missing not in _EXTRA:
            raise
        raise ServowarpError(f"{name} needs {missing}: in servowarp's folder, pip install '.[train]'") from None
