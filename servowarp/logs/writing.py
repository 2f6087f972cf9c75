"""Writing a log, so that reading it gives the same one back."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from servowarp.errors import ServowarpError
from servowarp.files import write_whole
from servowarp.logs.formats import bam_json, csv
from servowarp.logs.log import Log


def write_log(log: Log, path: Path | str) -> None:
    """Write any log as `.csv`, or a bench log as BAM's raw `.json`. A masked position is left empty."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".json"):
        raise ServowarpError(f"{path}: a log is written as .csv, or a bench log as .json")
    if suffix == ".json" and log.pendulum is None:
        raise ServowarpError(f"{path}: BAM's JSON holds only bench logs; write a robot's as .csv")
    write_whole(path, (bam_json if suffix == ".json" else csv).text_of(log, _stated(log)))


def _stated(log: Log) -> dict[str, Any]:
    """What holds for the whole run, under BAM's keys."""
    load = asdict(log.pendulum) if log.pendulum else {}
    figures = load | {"kp": log.kp, "vin": log.supply, "damping": log.velocity_gain} | log.registers
    stated: dict[str, Any] = {"synthetic": bool(log.synthetic)}
    stated |= {key: float(value) for key, value in figures.items() if value is not None}
    stated |= {"motor": log.servo, "trajectory": log.trajectory}
    if log.episode is not None:
        stated["episode"] = int(log.episode)
    if log.between_targets != "hold":
        stated["between_targets"] = log.between_targets
    return stated
