"""The report of `servowarp eval`, and the metrics of a walk as table cells."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from servowarp.reports.metrics import cell, trouble_notes
from servowarp.reports.page import Table, write_report
from servowarp.reports.servos import caution_notes
from servowarp.results import Result

# Each metric: its key, a heading, a scale and its digits.
_MAIN = (
    ("survival", "Upright, %", 100, 0),
    ("upright_s", "For, s", 1, 1),
    ("forward_speed_mps", "Ahead, m/s", 1, 3),
    ("tracking_error_mps", "Error, m/s", 1, 3),
    ("saturation_fraction", "Saturated, %", 100, 1),
    ("mechanical_power_w", "Shaft, W", 1, 2),
    ("battery_power_w", "Battery, W", 1, 2),
)
_MORE = (
    ("yaw_rate_radps", "Yaw rate, rad/s", 1, 3),
    ("yaw_error_radps", "Yaw error, rad/s", 1, 3),
    ("steps_per_s", "Steps a second", 1, 2),
    ("alternating_fraction", "Steps that alternate, %", 100, 1),
    ("flight_fraction", "Time with both feet up, %", 100, 1),
    ("return", "Return, by the recipe's weights", 1, 1),
)
COLUMNS = [heading for _, heading, _, _ in _MAIN]
METHOD = (
    "One episode a world, with the recipe's noise, pushes and first-stage randomisation. All but the first two "
    "metrics cover the time before a fall. The error is the distance between the trunk's velocity and the command at "
    "each instant, so a waddle's sway counts. Saturated is the share of joints at a torque, current or PWM limit. "
    "Shaft power sums |torque × speed|. Intervals are 95%, over worlds."
)


def row(metrics: Mapping[str, Any]) -> list[str]:
    return [cell(metrics, key, scale, digits) for key, _, scale, digits in _MAIN]


def publish_eval(result: Result, out: Path) -> None:
    ((label, setup),), options = result.config["setups"].items(), result.config["probes"]["eval"]
    metrics = result.results
    asked = (
        "drawn commands" if options["command"] is None else "({:g}, {:g}) m/s, {:g} rad/s".format(*options["command"])
    )
    title = (
        f"Policy {metrics['policy']} under {label}: {setup['worlds']} episodes of {options['duration']:g} s, {asked}"
    )
    rows = [[heading, cell(metrics, key, scale, digits)] for key, heading, scale, digits in _MAIN + _MORE]
    blocks = [*caution_notes([setup]), *trouble_notes(label, metrics), Table(title, ["Metric", "Value"], rows, METHOD)]
    write_report("servowarp eval", blocks, result, out)
