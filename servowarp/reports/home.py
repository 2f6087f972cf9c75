"""The `home` probe's report."""

from typing import Any

import numpy as np

from servowarp.reports.metrics import DEGREES, cell, draw_band, floats, trouble_notes
from servowarp.reports.page import Block, Note, Table
from servowarp.reports.plots import colour, in_legend, plot

_AT_ONCE = 0.25  # s
_GIVES_WAY_DEG = 2.0


def blocks(results: dict[str, Any], options: dict[str, Any]) -> list[Block]:
    trials = [(label, name, metrics) for label, both in results.items() for name, metrics in both.items()]
    still = {label: both["still"] for label, both in results.items()}
    fixed = trials[0][2]["fixed_base"]
    page: list[Block] = [note for label, name, metrics in trials for note in trouble_notes(f"{label}, {name}", metrics)]
    if not fixed:
        if trials[0][2]["floor_added"]:
            page.append(Note("The model has no floor, so a plane was put under the robot's feet.", warning=True))
        page += [_falls_table(trials, options), *_verdicts(still, options)]
        _plot_balance(page, results)
        _plot_top_view(page, still)
    when = "at the end" if fixed else f"at {options['sag_time']:g} s, or just before an earlier fall"
    joints = list(trials[0][2]["joints"])
    rows = [
        [joint, *(cell(trial["joints"].get(joint, {}), "sag_rad", DEGREES, 2) for trial in still.values())]
        for joint in joints
    ]
    page.append(Table(f"Sag per joint in degrees, {when}", ["Joint", *still], rows, in_terminal=fixed))
    _plot_sag(page, still)
    return page


def _worst_joint(metrics: dict[str, Any]) -> str:
    return max(metrics["joints"], key=lambda joint: metrics["joints"][joint]["sag_rad"] or 0.0)


def _falls_table(trials: list[tuple[str, str, Any]], options: dict[str, Any]) -> Table:
    rows = [
        [
            label,
            name,
            cell(metrics, "fall_fraction", 100, 0),
            cell(metrics, "mean_fall_time_s", digits=2),
            cell(metrics, "least_margin_m", 1000),
            cell(metrics["joints"][_worst_joint(metrics)], "sag_rad", DEGREES),
        ]
        for label, name, metrics in trials
    ]
    return Table(
        f"Holding the start pose for {options['duration']:g} s",
        ["Actuator", "Trial", "Fell, %", "Time to fall, s", "Least margin, mm", "Worst sag, °"],
        rows,
        f"A fall is a tilt past {options['fall_tilt_deg']:g}°. The margin is the distance from the centre of mass to "
        "the edge of the soles that are on the floor, negative outside, once the robot has settled. "
        "A robot that falls before the first push gives the same metrics in both trials.",
        labels=2,
    )


def _verdicts(still: dict[str, Any], options: dict[str, Any]) -> list[Block]:
    notes: list[Block] = []
    for label, metrics in still.items():
        if metrics["mean_fall_time_s"] == 0:
            notes.append(
                Note(f"{label}: the start pose is already tilted past {options['fall_tilt_deg']:g}°.", warning=True)
            )
        elif metrics["fall_fraction"]:
            share, time = metrics["fall_fraction"], metrics["mean_fall_time_s"]
            fall = f"Under {label}, unpushed, {share:.0%} of worlds fall, after {time:.2f} s on average."
            notes.append(Note(f"{fall} {_cause(metrics)}".rstrip(), in_terminal=True))
        if metrics["collapsed_fraction"]:
            share = metrics["collapsed_fraction"]
            notes.append(
                Note(f"{label}: {share:.0%} of worlds stayed level but sank below half their height.", warning=True)
            )
    return notes


def _cause(metrics: dict[str, Any]) -> str:
    """Only what was measured before the balance went: in the fall itself, any joint is pulled off its target."""
    if not metrics.get("at_margin_lost"):  # results of release 0.1 lack it
        return ""
    if metrics["start_margin_m"] <= 0:
        return (
            f"The start pose does not balance: its centre of mass is {-1000 * metrics['start_margin_m']:.0f} mm "
            "outside the soles before any joint moves. Choose another with --pose or --keyframe."
        )
    if not metrics["margin_lost_s"]:
        return "The centre of mass is never over the soles that touch the floor, so look at the start and the contacts."
    joint, sag = metrics["at_margin_lost"]["joint"], metrics["at_margin_lost"]["sag_rad"] * DEGREES
    lost = f"The centre of mass leaves the support polygon for good at {metrics['margin_lost_s']:.2f} s"
    if sag >= _GIVES_WAY_DEG and metrics["margin_lost_s"] < _AT_ONCE:
        return f"{lost}, so soon that the start pose or the drop may be the cause. By then {joint} is {sag:.1f}° off."
    if sag >= _GIVES_WAY_DEG:
        return f"{lost}, and by then the joints give way: {joint} by {sag:.1f}°."
    return (
        f"{lost}, with every joint within {sag:.1f}° of its target, so sag alone may not explain it. The start pose "
        f"has a margin of {1000 * metrics['start_margin_m']:.0f} mm; look also at the contacts and the solver."
    )


def _plot_balance(page: list[Block], results: dict[str, Any]) -> None:
    with plot(
        page,
        "Balance over time",
        "Margin and tilt are those of the worlds still standing.",
        rows=2,
        columns=3,
        height=2.4,
        sharex=True,
    ) as axes:
        for row, name in enumerate(("still", "pushed")):
            standing, margin, tilt = axes[3 * row : 3 * row + 3]
            for index, (label, both) in enumerate(results.items()):
                series = both[name]["series"]
                standing.plot(
                    series["time_s"], 100 * floats(series["standing"]), color=colour(index), label=in_legend(label)
                )
                draw_band(margin, series["time_s"], series["margin_m"], index, label, 1000)
                draw_band(tilt, series["time_s"], series["tilt_rad"], index, label, DEGREES)
            standing.set(title=f"{name}: worlds standing, %", ylim=(-3, 103))
            margin.axhline(0, color="black", linewidth=0.8)
            top = max(margin.get_ylim()[1], 1.0)
            margin.set(title=f"{name}: support margin, mm", ylim=(max(margin.get_ylim()[0], -2 * top), top))
            tilt.set(title=f"{name}: tilt, °")
        axes[0].legend()
        for bottom in axes[3:]:
            bottom.set_xlabel("s")


def _plot_top_view(page: list[Block], still: dict[str, Any]) -> None:
    views = {label: metrics["top_view"] for label, metrics in still.items() if metrics["top_view"]}
    if not views:
        return
    caption = "One world without pushes. The dot is where the centre of mass starts; grey is the soles."
    with plot(page, "The centre of mass from above", caption) as (axes,):
        for sole in next(iter(views.values()))["soles_m"]:
            axes.fill(*(1000 * floats(sole).T), color="#c5ccd3", edgecolor="#8a949e", linewidth=2)
        for index, (label, view) in enumerate(views.items()):
            path = 1000 * floats(view["centre_of_mass_m"]).reshape(-1, 2)
            axes.plot(
                *path.T,
                marker="o",
                markevery=[0][: len(path)],
                color=colour(index),
                label=in_legend(label),
                zorder=9 - index,
            )
        axes.set(xlabel="ahead, mm", ylabel="left, mm")
        axes.set_aspect("equal", adjustable="datalim")
        axes.legend()


def _plot_sag(page: list[Block], still: dict[str, Any]) -> None:
    with plot(page, "Sag of the five worst joints, without pushes", columns=len(still), sharey=True) as panels:
        for axes, (label, metrics) in zip(panels, still.items(), strict=True):
            curves = {joint: floats(curve) * DEGREES for joint, curve in metrics["series"]["sag_rad"].items()}
            for joint in sorted(curves, key=lambda joint: -np.nansum(curves[joint]))[:5]:
                axes.plot(metrics["series"]["time_s"], curves[joint], label=in_legend(joint))
            axes.set(title=label, xlabel="s")
            axes.legend()
        panels[0].set_ylabel("°")
