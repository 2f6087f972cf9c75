"""The `step` probe's report."""

from typing import Any

from servowarp.reports.metrics import DEGREES, cell, draw_band, trouble_notes
from servowarp.reports.page import Block, Note, Table
from servowarp.reports.plots import log_axis, plot

METRICS = {
    "latency_s": ("Latency, ms", 1000, 1),
    "rise_time_s": ("Rise, ms", 1000, 1),
    "settling_time_s": ("Settling, ms", 1000, 0),
    "overshoot": ("Overshoot, %", 100, 1),
    "steady_error_rad": ("Steady error, °", DEGREES, 2),
    "bandwidth_hz": ("Bandwidth, Hz", 1, 1),
    "trunk_jitter_radps": ("Trunk jitter, rad/s", 1, 2),
    "joint_jitter_radps": ("Joint jitter, rad/s", 1, 2),
}


def blocks(results: dict[str, Any], options: dict[str, Any]) -> list[Block]:
    first, page = next(iter(results.values())), []
    for label, metrics in results.items():
        page += trouble_notes(label, metrics)
        if metrics["unsettled_worlds"]:
            count = metrics["unsettled_worlds"]
            page.append(
                Note(f"{label}: in {count} worlds the joint did not move, or had not settled by the end.", warning=True)
            )
    rows = [
        [title, *(cell(metrics, name, scale, digits) for metrics in results.values())]
        for name, (title, scale, digits) in METRICS.items()
    ]
    caption = (
        "A floating robot hangs by its trunk. Latency is the time to 1% of the step, rise is from 10% to 90% of "
        "the travel, settling is to within 2% of it, and bandwidth is at -3 dB (a dash: outside the sweep). Jitter "
        f"is the RMS speed that noise of ±{options['jitter']:g} rad on every action adds while the robot stands."
    )
    page.append(Table(f"A step of {first['step_rad']:g} rad on {first['joint']}", ["", *results], rows, caption))
    with plot(page, "Step and frequency response", columns=3) as (travel, gain, phase):
        for index, (label, metrics) in enumerate(results.items()):
            response, sweep = metrics["response"], metrics["sweep"]
            draw_band(travel, response["time_s"], response["travel_rad"], index, label)
            draw_band(gain, sweep["frequency_hz"], sweep["gain"], index, label)
            draw_band(phase, sweep["frequency_hz"], sweep["phase_rad"], index, label, DEGREES)
        travel.axhline(first["step_rad"], color="black", linewidth=0.8, linestyle="--")
        travel.set(title="Position from the start pose, rad", xlabel="s")
        travel.legend()
        gain.axhline(0.5**0.5, color="black", linewidth=0.8, linestyle="--")
        for axes, title in ((gain, "Gain"), (phase, "Phase, °")):
            axes.set(title=title, xlabel="Hz")
            axes.update_datalim([(hz, 0) for hz in first["sweep"]["frequency_hz"]], updatey=False)  # even with no curve
            log_axis(axes)
    return page
