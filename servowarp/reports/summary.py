"""The part of a report that says what ran, and what was assumed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from servowarp.reports.page import Block, Note, Table
from servowarp.results import Result

_COLUMNS = ["Actuator", "Joints", "Servo", "Gain", "Supply, V", "Delay, ms", "Stiffness, N·m/rad", "XML's kp, N·m/rad"]
_CAPTION = (
    "The gain is in the firmware's own units, and the supply is before any sag. The stiffness is what they give for a "
    "small error. A span is over joints and worlds."
)
_NAMED_JOINTS = 3
Group = Mapping[str, Any]


def with_summary(blocks: Sequence[Block], result: Result) -> list[Block]:
    """`blocks` under a table of what ran and the assumptions, with one line of the same on each of their tables.

    It reads `config["summary"]`, which results of release 0.1 lack.
    """
    summaries = result.config.get("summary")
    if not summaries:
        return list(blocks)
    groups = [(label, group) for label, summary in summaries.items() for group in summary["groups"]]
    table = Table("What ran", _COLUMNS, [_row(label, group) for label, group in groups], _CAPTION, labels=3)
    line = "; ".join(f"{label}: {' and '.join(map(_words, each['groups']))}" for label, each in summaries.items())
    named = [replace(block, subtitle=block.subtitle or line) if isinstance(block, Table) else block for block in blocks]
    said = tuple(sentence for summary in summaries.values() for sentence in summary["assumptions"])
    fresh = [block for block in named if not (isinstance(block, Note) and block.text.endswith(said))]
    return [table, *_assumptions(summaries), *fresh]


def _row(label: str, group: Group) -> list[str]:
    joints = group["joints"]
    return [
        label,
        ", ".join(joints) if len(joints) <= _NAMED_JOINTS else f"{len(joints)} joints",
        _servo(group),
        _gain(group) if group["servo"] else "-",
        _span(group["voltage_v"]),
        _span(group["delay_s"], 1000),
        _span(group["stiffness_nm_per_rad"]),
        _span(group["xml_kp_nm_per_rad"]),
    ]


def _servo(group: Group) -> str:
    kind = group["actuator"]
    if group["servo"]:
        return f"{group['servo']} {group['model']}" + f" as {kind}" * (kind != "bam")
    return "the XML's own" if kind is None else "ideal PD" if kind == "pd" else kind


def _gain(group: Group) -> str:
    gain, d_gain = (" to ".join(f"{end:g}" for end in np.ravel(group[key])) for key in ("gain", "d_gain"))
    return gain + f", D {d_gain}" * bool(group["d_gain"])


def _words(group: Group) -> str:
    words = [_servo(group)]
    if group["servo"]:
        words.append(f"gain {_gain(group)}")
    elif group["stiffness_nm_per_rad"]:
        words.append(f"{_span(group['stiffness_nm_per_rad'])} N·m/rad")
    if group["voltage_v"]:
        words.append(f"{_span(group['voltage_v'])} V")
    return ", ".join([*words, f"delay {_span(group['delay_s'], 1000)} ms"])


def _span(ends: Sequence[float] | None, scale: float = 1.0) -> str:
    return " to ".join(dict.fromkeys(f"{float(f'{end * scale:.3g}'):g}" for end in ends)) if ends else "-"


def _assumptions(summaries: Mapping[str, Any]) -> list[Block]:
    """Each sentence once, with its labels unless it holds for all."""
    labels: dict[str, dict[str, None]] = {}
    for label, summary in summaries.items():
        gains = [
            f"No gain was given, so {group['servo']} runs at its usual {group['gain']:g}. Give your robot's as --kp."
            for group in summary["groups"]
            if group.get("gain_is_assumed")
        ]
        for sentence in (*summary["assumptions"], *gains):
            labels.setdefault(sentence, {})[label] = None
    return [
        Note(sentence if len(some) == len(summaries) else f"{', '.join(some)}: {sentence}", warning=True)
        for sentence, some in labels.items()
    ]
