"""What the terms beyond BAM's law cost on Microduck: unused, against the last commit without them, and all in use."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import servowarp as sw
from benchmarks.engine import Ours
from benchmarks.release import ROOT
from benchmarks.timing import in_turns, ratios, seconds, spread
from benchmarks.workload import offsets

BEFORE = "fa1b577"
WORLDS = 1024
# Values that leave the duck on its feet, so that the engine's work is the usual. Nobody measured them.
REGISTERS = {
    "Position_D_Gain": 100,
    "Position_I_Gain": 100,
    "Feedforward_1st_Gain": 100,
    "Feedforward_2nd_Gain": 100,
    "Profile_Velocity": 400,
    "Profile_Acceleration": 400,
    "PWM_Limit": 850,
    "Current_Limit": 1750,
}
PARAMETERS = {
    "gain_offset": 5,
    "dead_zone": 0.0015,
    "start_force": 0.01,
    "torque_limit": 0.8,
    "overload_threshold": 0.8,
    "overload_time": 2,
    "overload_pwm": 0.2,
    "braking": 0.5,
    "inertial_load": 1,
    "thermal_resistance": 10,
    "thermal_time": 60,
    "max_temperature": 70,
}
BATTERY = {
    "capacity": 2,
    "curve": [(0, 6.0), (0.1, 7.0), (0.3, 7.4), (0.7, 7.8), (1, 8.4)],
    "charge": (0.3, 1),
    "resistance": 0.1,
    "idle_current": 0.5,
    "cutoff_voltage": 5,
}


def serve() -> None:
    """For each line read, print the seconds of four steps of the actuators alone: on one core, with warm caches."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    sim = sw.Sim(sw.SimConfig(actuator="bam", worlds=WORLDS, engine="mujoco", threads=1))
    for row in offsets(WORLDS, 3):
        sim.step(sim.home + row)
    for _ in sys.stdin:
        sim.drive.step()
        print(seconds(lambda: [sim.drive.step() for _ in range(4)]), flush=True)


@contextmanager
def side(package_folder: str) -> Iterator[Callable[[], float]]:
    # -P keeps the working directory, and so this tree's package, from coming first.
    command = [sys.executable, "-P", "-m", "benchmarks.terms", "--serve"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([package_folder, str(ROOT)])}
    process: Any = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask() -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with process:
        yield ask


def unused(starts: int, rounds: int) -> None:
    """Processes differ by where their memory lies, so each side starts several times. The twin shows the noise."""
    before = subprocess.check_output([ROOT / "scripts" / "release", BEFORE], text=True).strip()
    folders, runs = {"before": before, "twin": before, "now": str(ROOT)}, []
    for _ in range(starts):
        with ExitStack() as stack:
            runs.append(in_turns({name: stack.enter_context(side(path)) for name, path in folders.items()}, rounds))
    print(f"no new term, {WORLDS} worlds: the actuator's time beyond that of {BEFORE} (target: under 3%)")
    for name, label in (("now", "this tree"), ("twin", f"{BEFORE} again")):
        extra = [statistics.median(ratios(run[name], run["before"])) - 1 for run in runs]
        print(f"  {label}: {spread(extra, '+.1%')}", flush=True)


def in_use(rounds: int) -> None:
    recipe = sw.SimConfig(actuator="bam", worlds=WORLDS, engine="mujoco").resolved()
    servo = recipe.groups[0].replace(preset="factory", registers=REGISTERS, parameters=PARAMETERS)
    every_term = recipe.replace(actuator=servo, battery=sw.Battery(**BATTERY))
    setups = {
        "no new term": recipe,
        "every term and the battery": every_term,
        "the same with backlash": every_term.replace(actuator=servo.replace(backlash=0.015)),
    }
    contenders = {name: Ours("mujoco", WORLDS) for name in setups}
    for name, ours in contenders.items():
        ours.sim = sw.Sim(setups[name])
    shares = in_turns({name: ours.actuator_share for name, ours in contenders.items()}, rounds)
    print(f"the actuator's share of a step, {WORLDS} worlds on the mujoco engine (target: at most 10%)")
    for name, values in shares.items():
        print(f"  {name}: {spread(values, '.1%')}; {contenders[name].sim.condition()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if options.serve:
        return serve()
    unused(options.repeats, rounds=301)
    in_use(options.repeats)


if __name__ == "__main__":
    main()
