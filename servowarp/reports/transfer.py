"""The `transfer` probe's report."""

from typing import Any

from servowarp.reports.electrical import PACK_COLUMNS, electrical_blocks, pack_row
from servowarp.reports.evaluation import COLUMNS, assumption_notes, method, row
from servowarp.reports.metrics import cell, floats, trouble_notes
from servowarp.reports.page import Block, Note, Table
from servowarp.reports.plots import colour, plot


def blocks(results: dict[str, Any], options: dict[str, Any]) -> list[Block]:
    runs = [(policy, label, metrics) for policy, under in results.items() for label, metrics in under.items()]
    page = [note for policy, label, metrics in runs for note in trouble_notes(f"{policy} under {label}", metrics)]
    for policy, under in results.items():
        page += assumption_notes(under.values(), f" for {policy}")
    x, y, yaw = options["command"]
    title = (
        f"Each policy under each actuator for {options['duration']:g} s, asked for ({x:g}, {y:g}) m/s, {yaw:g} rad/s"
    )
    title += ", calm" if options.get("calm") else ""
    rows = [[policy, label, *row(metrics)] for policy, label, metrics in runs]
    page.append(Table(title, ["Policy", "Actuator", *COLUMNS], rows, method(options), labels=2))
    _plot_matrix(page, results)
    sweeps = [(policy, label, metrics["sweep"]) for policy, label, metrics in runs if "sweep" in metrics]
    for policy, label, cells in sweeps:
        _sweep(page, f"Policy {policy} under {label}", cells)
    if options["sweep"] and not sweeps:
        page.append(Note("No actuator here draws on a battery, so there is no sweep over voltage and delay."))
    return page + _electrical([(policy, label, each["meter"]) for policy, label, each in runs if "meter" in each])


def _electrical(meters: list[tuple[str, str, Any]]) -> list[Block]:
    rows = [[policy, label, *pack_row(meter)] for policy, label, meter in meters if meter["pack"]]
    page: list[Block] = [Table("Battery", ["Policy", "Actuator", *PACK_COLUMNS], rows, labels=2)] if rows else []
    for policy, label, meter in meters:
        page += electrical_blocks(meter, f"{policy} under {label}", in_terminal=False, with_pack=False)
    return page


def _plot_matrix(page: list[Block], results: dict[str, Any]) -> None:
    panels = (
        ("survival", "Stayed upright, %", 100),
        ("tracking_error_mps", "Tracking error, m/s", 1),
        ("saturation_fraction", "Saturated, %", 100),
        ("mechanical_power_w", "Shaft power, W", 1),
    )
    labels = list(next(iter(results.values())))
    width = 0.8 / len(labels)
    with plot(page, "The matrix", "Groups are policies; colours are actuators.", columns=len(panels)) as all_axes:
        for axes, (key, title, scale) in zip(all_axes, panels, strict=True):
            for index, label in enumerate(labels):
                places = [group - 0.4 + width * (index + 0.5) for group in range(len(results))]
                heights = scale * floats([under[label][key] for under in results.values()])
                bars = axes.bar(places, heights, width, color=colour(index), label=f"under {label}")
                axes.bar_label(bars, fmt="%.3g", fontsize=8)
            axes.set(title=title, xticks=range(len(results)), xticklabels=[f"policy {name}" for name in results])
            axes.margins(y=0.1)  # room for the bars' labels
            axes.set_ylim(bottom=0)
        all_axes[0].figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _sweep(page: list[Block], who: str, cells: list[dict[str, Any]]) -> None:
    rows = [
        [
            f"{metrics['voltage_v']:g}",
            f"{1000 * metrics['delay_s']:g}",
            cell(metrics, "survival", 100, 0),
            cell(metrics, "forward_speed_mps", digits=3),
            cell(metrics, "tracking_error_mps", digits=3),
            cell(metrics, "saturation_fraction", 100),
        ]
        for metrics in cells
    ]
    columns = ["Battery, V", "Delay, ms", *COLUMNS[:1], "Ahead, m/s", "Error, m/s", "Saturated, %"]
    worlds = cells[0]["worlds"] + cells[0]["diverged"]
    for metrics in cells:
        page += trouble_notes(f"{who}, {metrics['voltage_v']:g} V, {metrics['delay_s']:g} s", metrics)
    ran = "The servo and gain as under What ran, at each row's voltage and delay"
    caption = f"Worlds in a row, which gets a quarter of them: {worlds}."
    page.append(Table(f"{who}, across battery voltage and delay", columns, rows, caption, labels=0, subtitle=ran))
    with plot(page, f"{who}: a line for each voltage", columns=2) as (upright, speed):
        for index, voltage in enumerate(dict.fromkeys(metrics["voltage_v"] for metrics in cells)):
            line = sorted((f for f in cells if f["voltage_v"] == voltage), key=lambda metrics: metrics["delay_s"])
            for axes, key, scale in ((upright, "survival", 100), (speed, "forward_speed_mps", 1)):
                delays, values = (floats([metrics[name] for metrics in line]) for name in ("delay_s", key))
                axes.plot(1000 * delays, scale * values, marker="o", color=colour(index), label=f"{voltage:g} V")
        upright.set(title="Stayed upright, %", xlabel="delay, ms", ylim=(-3, 103))
        speed.set(title="Speed ahead, m/s", xlabel="delay, ms")
        upright.legend()
