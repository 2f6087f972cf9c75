"""The report of any probe. Probe NAME is drawn by `blocks(results, options)` in `reports/NAME.py`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from servowarp.reports import ablation, gate, home, replay, step, sweep, transfer
from servowarp.reports.page import Block, Heading, Note, write_report
from servowarp.reports.pictures import picture_blocks
from servowarp.reports.servos import caution_notes
from servowarp.reports.summary import with_summary
from servowarp.results import Result

_BLOCKS: dict[str, Callable[[Any, Any], list[Block]]] = {
    "ablation": ablation.blocks,
    "gate": gate.blocks,
    "home": home.blocks,
    "replay": replay.blocks,
    "step": step.blocks,
    "sweep": sweep.blocks,
    "transfer": transfer.blocks,
}


def publish_probe(result: Result, out: Path) -> None:
    """Print a probe's tables, and write its `result.json` and `report.html` into the folder `out`."""
    setup = next(iter(result.config["setups"].values()))
    about = Note(
        f"{setup['robot']} under {', '.join(result.config['setups'])}: {setup['worlds']} worlds, seed "
        f"{setup['seed']}, engine {setup['engine']}. Every actuator meets the same starts and pushes. "
        "Metrics carry 95% confidence intervals over worlds; bands in plots span the middle 80% of worlds."
    )
    blocks: list[Block] = [
        *caution_notes(result.config["setups"].values()),
    ]
    is_long = result.experiment in ("probe sweep", "probe transfer")  # their many pictures would bury the answer
    blocks += [] if is_long else picture_blocks(result)
    for name, options in result.config["probes"].items():
        results = result.results[name] if result.experiment == "probe" else result.results
        blocks += [Heading(name), *_BLOCKS[name](results, options)]
    blocks += picture_blocks(result) if is_long else []
    write_report(f"servowarp {result.experiment}", [about, *with_summary(blocks, result)], result, out)
