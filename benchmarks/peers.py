"""Physics steps per second of Microduck under BAM: ours beside mjlab 1.3 with BAM, and beside BAM's CPU controller."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import mujoco

from benchmarks.engine import Ours
from benchmarks.timing import in_turns, ratios, spread

ROOT = Path(__file__).resolve().parent.parent


def python_of(environment: str) -> Path:
    python = ROOT / f".venv-{environment}" / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"{python} is missing; `make bench` sets it up")
    return python


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rates_file, model_file = Path(scratch, "mjlab.json"), Path(scratch, "microduck.mjb")
        subprocess.run([python_of("oldest"), "-m", "benchmarks.mjlab_cost", "--out", rates_file], check=True, cwd=ROOT)
        for worlds, rounds in ((64, 7), (1024, 5)):
            beside_peers(worlds, rounds, json.loads(rates_file.read_text())[str(worlds)], model_file)


def beside_peers(worlds: int, rounds: int, in_mjlab: list[float], model_file: Path) -> None:
    ours = Ours("mujoco", worlds)
    mujoco.mj_saveModel(ours.sim.model, str(model_file))
    command = [python_of("peer"), "-m", "benchmarks.bam_cpu", model_file, str(worlds)]
    contenders = {
        "ours": lambda: ours.physics_steps / ours.time(),
        "controller": lambda: float(subprocess.check_output(command, cwd=ROOT)),
    }
    rates = in_turns(contenders, rounds)
    print(f"{worlds} worlds, physics steps/s: ours on mujoco {spread(rates['ours'], ',.0f')}")
    for name, theirs, times in (
        ("mjlab 1.3 with BAM", in_mjlab, [rate / statistics.median(in_mjlab) for rate in rates["ours"]]),
        ("BAM's CPU controller", rates["controller"], ratios(rates["ours"], rates["controller"])),
    ):
        print(f"  {name}: {spread(theirs, ',.0f')}; ours is {spread(times)} times that")


if __name__ == "__main__":
    main()
