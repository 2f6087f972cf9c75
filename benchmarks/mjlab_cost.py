"""In mjlab: our actuator beside BAM 1.0.2's, per physics step. Run it with the Python of `.venv-oldest`.

The cost is that of `scene.write_data_to_sim()`: all that mjlab does for its actuators, its own share included.
"""

import argparse
import json
import statistics
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from benchmarks.timing import in_turns, ratios, seconds, spread
from benchmarks.workload import SUBSTEPS, offsets
from tests.integrations.mjlab.pair import RECIPE, ours, theirs


def one_round(env: Any, control_steps: int) -> tuple[float, float]:
    """Seconds for each physics step: the actuator's median, and the mean of the actuator and the physics together."""
    env.reset()
    robot, actuator, physics = env.scene["robot"], [], []
    for row in torch.tensor(offsets(env.num_envs, control_steps), dtype=torch.float32):
        robot.set_joint_position_target(robot.data.default_joint_pos + row)
        for _ in range(SUBSTEPS):
            actuator.append(seconds(env.scene.write_data_to_sim))
            physics.append(seconds(env.sim.step))
    return statistics.median(actuator), (sum(actuator) + sum(physics)) / len(physics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a JSON file for BAM's physics steps per second")
    out = parser.parse_args().out
    print(", ".join(f"{name} {metadata.version(name)}" for name in ("mjlab", "mujoco-warp", "warp-lang")))
    rates = {}
    for worlds, control_steps, rounds in ((64, 8, 5), (1024, 2, 3)):
        envs = {"ours": ours(worlds, **RECIPE, vin_drop_gain_range=(0, 0.2))}
        envs["BAM"] = theirs(worlds, **RECIPE, vin_drop_resistance_range=(0, 0.073))  # the same sag, times kt
        taken = in_turns({name: partial(one_round, env, control_steps) for name, env in envs.items()}, rounds)
        cost = {name: [actuator for actuator, _ in pairs] for name, pairs in taken.items()}
        rates[worlds] = [worlds / whole for _, whole in taken["BAM"]]
        print(f"{worlds} worlds: ours {spread(cost['ours'], '.0f', 1e6)} µs, BAM {spread(cost['BAM'], '.0f', 1e6)} µs")
        print(f"  times less: {spread(ratios(cost['BAM'], cost['ours']))}")
    if out:
        out.write_text(json.dumps(rates))


if __name__ == "__main__":
    main()
