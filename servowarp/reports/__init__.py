"""Tables, plots and HTML, drawn from results."""

from pathlib import Path

import lazy_loader

from servowarp.results import Result, RobotFitResult

__all__ = ["publish"]

# Each command imports only its own report.
_import, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "compare": ["publish_compare"],
        "evaluation": ["publish_eval"],
        "export": ["publish_export"],
        "fit": ["publish_fit", "publish_score"],
        "probes": ["publish_probe"],
        "robot_fit": ["publish_robot_fit"],
    },
)


def publish(result: Result, out: Path | str) -> None:
    """Do what the experiment's command does: print its tables, and write its files into the folder `out`."""
    command = "robot_fit" if isinstance(result, RobotFitResult) else result.experiment.split()[0]
    _import(f"publish_{command}")(result, Path(out))
