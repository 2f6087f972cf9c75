"""How probe reports write a metric with its interval, and draw a band."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from servowarp.reports.page import Block, Note
from servowarp.reports.plots import colour, in_legend

DEGREES = 180 / math.pi


def cell(metrics: Mapping[str, Any], name: str, scale: float = 1.0, digits: int = 1) -> str:
    """ "1.34 ±0.02", or "0.0 (0.0–5.7)" where the interval is lopsided, or "-" for what was not measured."""
    if metrics.get(name) is None:
        return "-"
    value, text = metrics[name] * scale, f"{metrics[name] * scale:z.{digits}f}"
    if metrics.get(f"{name}_ci") is None:
        return text
    low, high = (end * scale for end in metrics[f"{name}_ci"])
    below, above = f"{value - low:.{digits}f}", f"{high - value:.{digits}f}"
    return f"{text} ±{above}" if below == above else f"{text} ({low:z.{digits}f}–{high:z.{digits}f})"


def floats(values: Sequence[Any]) -> np.ndarray:
    """With None as NaN, which plots as a gap."""
    return np.array(values, dtype=float)


def draw_band(
    axes: Any, x: Sequence[float], band: Mapping[str, Any], index: int, label: str, scale: float = 1.0
) -> None:
    low, median, high = (floats(band[key]) * scale for key in ("low", "median", "high"))
    axes.fill_between(x, low, high, color=colour(index), alpha=0.2, linewidth=0)
    axes.plot(x, median, color=colour(index), label=in_legend(label))


def trouble_notes(where: str, metrics: Mapping[str, Any]) -> list[Block]:
    counts = (
        ("diverged", "diverged (try a smaller timestep)"),
        ("overflowed", "ran out of room for contacts or constraints"),
    )
    return [
        Note(f"{where}: {metrics[kind]} worlds {what}, and are left out of every metric.", warning=True)
        for kind, what in counts
        if metrics[kind]
    ]
