"""The `replay` probe's report."""

from pathlib import Path
from typing import Any

import numpy as np

from servowarp.reports.metrics import DEGREES, cell, draw_band, floats, trouble_notes
from servowarp.reports.page import Block, Note, Table
from servowarp.reports.plots import colour, plot

_DETAILS = {"mae_rad": "Mean absolute", "rms_rad": "RMS", "max_rad": "Largest", "bias_rad": "Bias"}


def blocks(results: dict[str, Any], options: dict[str, Any]) -> list[Block]:
    first = next(iter(results.values()))
    log, joints = first["log"], first["joints"]
    runs = log.get("runs", 1)  # earlier results lack it
    played = f"Its {runs} runs are pooled, and plotted end to end. Each" if runs > 1 else "The simulation"
    page: list[Block] = [
        Note(
            f"{Path(options['log']).name}: {log['samples']:,} samples over {log['duration_s']:.1f} s. {played} "
            "starts at rest in the first measured pose and is never corrected. A floating robot hangs by its trunk."
        ),
        *(Note(f"{remark}.", warning=True) for remark in log["remarks"]),
    ]
    if log["masked"]:
        counts = ", ".join(f"{count:,} ({cause})" for cause, count in log["masked"].items())
        page.append(Note(f"values left out: {counts}.", warning=True))
    for label, figures in results.items():
        page += trouble_notes(label, figures)

    rows = [
        [name, *(_degrees(r["joints"][name], "mae_rad") for r in results.values()), _degrees(own, "target_mae_rad")]
        for name, own in joints.items()
    ]
    untouched = DEGREES * np.mean([own["target_mae_rad"] for own in joints.values()])
    rows.append(["All joints", *(_degrees(figures, "mae_rad") for figures in results.values()), f"{untouched:.2f}"])
    caption = "The last column takes the target itself as the prediction. A useful model is well below it."
    page.append(Table("Mean absolute error against the robot, °", ["Joint", *results, "Target alone"], rows, caption))
    for name in joints:
        _overlay(page, name, results)
    details = [
        [name, label, *(_degrees(figures["joints"][name], key) for key in _DETAILS)]
        for name in joints
        for label, figures in results.items()
    ]
    caption = "Bias is simulated minus measured. One that every actuator shares points to the model's masses or zero."
    page.append(Table("Errors, °", ["Joint", "Actuator", *_DETAILS.values()], details, caption, 2, in_terminal=False))
    return page


def _degrees(figures: dict[str, Any], name: str) -> str:
    return cell(figures, name, DEGREES, 2).removesuffix(" ±0.00")


def _overlay(page: list[Block], name: str, results: dict[str, Any]) -> None:
    first = next(iter(results.values()))
    time, logged = first["time_s"], first["joints"][name]
    measured = floats(logged["measured_rad"]) * DEGREES
    known = np.isfinite(measured)
    with plot(page, name, columns=2, height=2.4, width_ratios=[2, 1]) as (angle, error):
        angle.step(time, floats(logged["target_rad"]) * DEGREES, where="post", color="#aab2ba", lw=0.8, label="target")
        angle.plot(floats(time)[known], measured[known], color="black", linewidth=2.2, label="measured")
        for index, (label, figures) in enumerate(results.items()):
            band = figures["joints"][name]["simulated_rad"]
            draw_band(angle, time, band, index, label, DEGREES)
            apart = floats(band["median"]) * DEGREES - measured
            error.plot(floats(time)[known], apart[known], color=colour(index), linewidth=1)
        angle.set(title="Position, °", xlabel="s")
        angle.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        error.set(title="Simulated minus measured, °", xlabel="s")
