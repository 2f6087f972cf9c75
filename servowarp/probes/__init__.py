"""Controlled experiments: every actuator meets the same robot, starts and pushes.

Each function takes the same arguments and returns a `Result`:

- `actuators`: registered names, TOML files or configs, as a list or as a dict by label. PD and BAM by default.
- `config`: the common ground, as a `SimConfig`, its file, or an earlier `result.json`.
- keywords: `servo`, `progress`, any `SimConfig` field (`robot`, `worlds`, `seed`, ...), and the probe's own options.
"""

from pathlib import Path
from typing import Any

from servowarp.probes.experiments.ablation import Ablation
from servowarp.probes.experiments.gate.probe import Gate
from servowarp.probes.experiments.home import Home
from servowarp.probes.experiments.step.probe import Step
from servowarp.probes.runner import run
from servowarp.results import Result
from servowarp.sim.config import SimConfig
from servowarp.sim.setups import Choices

__all__ = ["ablation", "gate", "home", "overview", "replay", "step", "transfer"]

_Config = SimConfig | str | Path | None


def home(actuators: Choices | None = None, config: _Config = None, **options: Any) -> Result:
    """Hold the start pose, with and without pushes: falls, sag, and the margin to the support polygon."""
    return run([Home], actuators, config, **options)


def gate(actuators: Choices | None = None, config: _Config = None, **options: Any) -> Result:
    """Compare contact gates with the sole-to-floor distance, standing and stepping."""
    return run([Gate], actuators, config, **options)


def step(actuators: Choices | None = None, config: _Config = None, **options: Any) -> Result:
    """One joint's step and frequency response, and the jitter that reaches the trunk."""
    return run([Step], actuators, config, **options)


def ablation(actuators: Choices | None = None, config: _Config = None, **options: Any) -> Result:
    """Add each ingredient of the servo alone to PD, and leave it alone out of BAM."""
    return run([Ablation], actuators, config, **options)


def transfer(actuators: Choices | None = None, config: _Config = None, **options: Any) -> Result:
    """Run each walking policy under each actuator, and one across battery voltage and delay."""
    from servowarp.probes.experiments.transfer import Transfer  # with it come Gymnasium and onnxruntime

    return run([Transfer], actuators, config, **options)


def replay(actuators: Choices | None = None, config: _Config = None, **options: Any) -> Result:
    """Replay the targets of a robot's CSV file, `log`, and compare with the positions that it measured."""
    from servowarp.probes.experiments.replay import DEFAULT_WORLDS, Replay  # with it comes the fitter's log reading

    if not config:
        options.setdefault("worlds", DEFAULT_WORLDS)
    return run([Replay], actuators, config, **options)


def overview(actuators: Choices | None = None, config: _Config = None, **options: Any) -> Result:
    """`home`, `gate` (where the robot has feet) and `step`, with the results of each under its name."""
    return run([Home, Gate, Step], actuators, config, **options)
