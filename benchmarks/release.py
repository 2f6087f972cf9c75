"""This tree beside release 0.1, taking turns: the fitter's kernel, a whole fit of the STS3032 logs, and Sim.

Each side is a process of its own, which answers one request a line.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import servowarp as sw
from benchmarks.timing import in_turns, ratios, seconds, spread
from benchmarks.workload import offsets
from servowarp.identification import FitConfig, LogOptions, fit

RELEASE = "a5b0654"
ROOT = Path(__file__).resolve().parent.parent
IS_RELEASE = RELEASE in sw.__file__
CANDIDATES = 16


def logs_folder() -> Path:
    return Path(os.environ["SERVOWARP_REAL_DATA"], "logs", "sts3032")


@cache
def rollout_of_candidates() -> tuple[Callable[[], Any], float]:
    """A call that rolls out m6 candidates on every log, and the servo steps in it."""
    from servowarp.identification.fitting import read_logs

    logs, _ = read_logs([logs_folder()], LogOptions(), 7.4)
    servos = [sw.load_servo("xl330").replace(command_delay=0.001 * n) for n in range(CANDIDATES)]
    steps = CANDIDATES * sum(log.time[-1] for log in logs) / 0.005
    if IS_RELEASE:
        from servowarp.identification.rollout import Bench

        return partial(Bench(logs, 0.005).errors, servos), steps
    from servowarp.identification.rollouts.base import as_candidates
    from servowarp.identification.rollouts.pendulum import PendulumRollout

    return partial(PendulumRollout(logs, 0.005).errors, as_candidates(servos)), steps


def time_kernel() -> float:
    """ns for a servo step, on one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    roll_out, steps = rollout_of_candidates()
    taken = seconds(roll_out)
    os.sched_setaffinity(0, cores)
    return 1e9 * taken / steps


def time_fit(seed: int) -> tuple[float, float]:
    """Seconds with the reading and the ensemble, and the held-out error in mrad."""
    results = fit(FitConfig(logs=logs_folder(), servo="sts3032", holdout="kp=8", seed=seed, device="cpu")).results
    return results["seconds"], 1000 * results["m6"]["holdout_mae_rad"]


@cache
def microduck(actuator: str, worlds: int) -> tuple[sw.Sim, Any]:
    sim = sw.Sim(sw.SimConfig(actuator=actuator, worlds=worlds, engine="mujoco"))
    return sim, sim.home + offsets(worlds, max(2, 640 // worlds))


def time_sim(actuator: str, worlds: int) -> float:
    sim, targets = microduck(actuator, worlds)
    sim.reset()
    return seconds(lambda: [sim.step(row) for row in targets])


def serve() -> None:
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(globals()[name](*arguments)), flush=True)


def start_side(package_folder: str) -> Callable[..., Any]:
    # -P keeps the working directory, and so this tree's package, from coming first.
    command = [sys.executable, "-P", "-m", "benchmarks.release", "--serve"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([package_folder, str(ROOT)])}
    process: Any = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(*request: Any) -> Any:
        print(json.dumps(request), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return ask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if options.serve:
        return serve()
    released = subprocess.check_output([ROOT / "scripts" / "release", RELEASE], text=True).strip()
    sides = {"old": start_side(released), "new": start_side(str(ROOT))}

    def turns(rounds: int, *request: Any) -> dict[str, list[float]]:
        return in_turns({name: partial(ask, *request) for name, ask in sides.items()}, rounds)

    old, new = turns(21, "time_kernel").values()
    print(f"a servo step: {spread(old)} ns, now {spread(new)} ns; {spread(ratios(old, new))} times faster", flush=True)

    seeds = {name: iter([0, *range(options.seeds)]) for name in sides}
    fits = in_turns({name: lambda n=name: sides[n]("time_fit", next(seeds[n])) for name in sides}, options.seeds)
    (old, old_errors), (new, new_errors) = (zip(*rows, strict=True) for rows in fits.values())
    print(f"a whole fit: {spread(old)} s, now {spread(new)} s; {spread(ratios(old, new))} times faster")
    print(f"  held out: {spread(old_errors)} mrad, now {spread(new_errors)} mrad", flush=True)

    for actuator in ("bam", "pd"):
        for worlds in (64, 1024):
            old, new = turns(61, "time_sim", actuator, worlds).values()
            print(f"Sim, {actuator}, {worlds} worlds: {spread(ratios(old, new))} times as fast", flush=True)


if __name__ == "__main__":
    main()
