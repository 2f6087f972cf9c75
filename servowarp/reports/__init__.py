"""Tables, plots and HTML, drawn from results."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from servowarp.results import Result

__all__ = ["publish"]

_PUBLISHERS = {
    "compare": ("compare", "publish_comparison"),
    "eval": ("evaluation", "publish_evaluation"),
    "export": ("export", "publish_export"),
    "fit": ("fit", "publish_fit"),
    "probe": ("probes", "publish_probe"),
    "score": ("fit", "publish_score"),
}


def publish(result: "Result", out: Path | str) -> None:
    """Do what the experiment's command does: print its tables, and write its files into the folder `out`."""
    module, function = _PUBLISHERS[result.experiment.split()[0]]
    getattr(importlib.import_module(f"{__name__}.{module}"), function)(result, Path(out))
