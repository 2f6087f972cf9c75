"""The `ablation` probe's report."""

from typing import Any

import numpy as np

from servowarp.reports import step
from servowarp.reports.metrics import DEGREES, cell, floats, trouble_notes
from servowarp.reports.page import Block, Note, Table
from servowarp.reports.plots import colour, plot

_HOME = {
    "fall_fraction": ("Fell, %", 100, 0),
    "pushed_fall_fraction": ("Fell when pushed, %", 100, 0),
    "mean_fall_time_s": ("Time to fall, s", 1, 2),
    "worst_sag_rad": ("Worst sag, °", DEGREES, 1),
}
_STEP = {name: style for name, style in step.METRICS.items() if name != "joint_jitter_radps"}


def blocks(results: dict[str, Any], options: dict[str, Any]) -> list[Block]:
    variants = dict(sorted(results.items(), key=lambda item: not item[0].startswith("pd")))
    page: list[Block] = [note for label, metrics in variants.items() for note in trouble_notes(label, metrics)]
    page.append(
        Note(
            "pd+x is the PD with that ingredient alone, and bam-x is BAM without it. motor is the voltage and current "
            "limits with back-EMF and the firmware's other terms, in place of the PD's damping and torque limit. A "
            "star marks a change from pd or bam: the intervals do not overlap, and the difference is over 10%. Other "
            "actuators are set against bam."
        )
    )
    if "pd+backlash" in variants:
        page.append(Note("Where the PD's joints have no armature, a variant with backlash has the servo's."))
    for title, styles in (("HOME", _HOME), ("Step response", _STEP)):
        rows = [
            [
                label,
                *(
                    "* " * (name in metrics["changed"]) + cell(metrics, name, *style[1:])
                    for name, style in styles.items()
                ),
            ]
            for label, metrics in variants.items()
        ]
        page.append(Table(f"{title} (* changed)", ["Variant", *(style[0] for style in styles.values())], rows))

    styles = _HOME | _STEP
    with plot(
        page,
        "Outcomes by variant",
        "Dark bars are the two ends and the variants that differ from theirs.",
        rows=3,
        columns=4,
        height=2.6,
        sharey=True,
    ) as panels:
        for axes, (name, (title, scale, _)) in zip(panels, styles.items(), strict=False):
            for row, (label, metrics) in enumerate(variants.items()):
                value = floats([metrics[name]]) * scale
                reach = np.abs(floats(metrics[f"{name}_ci"] or [np.nan] * 2)[:, None] * scale - value)
                notable = metrics["base"] is None or name in metrics["changed"]
                axes.barh(-row, value, xerr=reach, color=colour(label.startswith("bam")), alpha=1 if notable else 0.3)
            axes.set_title(title)
        panels[0].set_yticks([-row for row in range(len(variants))], list(variants))
        panels[-1].set_visible(False)
    return page
