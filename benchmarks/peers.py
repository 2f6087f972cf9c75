"""Physics steps per second of Microduck under BAM: ours beside mjlab 1.3 with BAM, and beside BAM's CPU controller."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import mujoco

from benchmarks.engine import Ours
from benchmarks.timing import in_turns, spread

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
        for worlds, rounds in ((64, 9), (1024, 3)):
            ours = Ours("mujoco", worlds)
            mujoco.mj_saveModel(ours.sim.model, str(model_file))
            command = [python_of("peer"), "-m", "benchmarks.bam_cpu", model_file, str(worlds), str(rounds)]
            peers = {
                "mjlab 1.3 with BAM": json.loads(rates_file.read_text())[str(worlds)],
                "BAM's CPU controller": json.loads(subprocess.check_output(command, cwd=ROOT)),
            }
            rates = [ours.physics_steps / taken for taken in in_turns({"ours": ours.time}, rounds)["ours"]]
            print(f"{worlds} worlds, physics steps/s: ours on mujoco {spread(rates, ',.0f')}")
            for name, theirs in peers.items():
                times = statistics.median(rates) / statistics.median(theirs)
                print(f"  {name}: {spread(theirs, ',.0f')}; ours is {times:.1f} times that")


if __name__ == "__main__":
    main()
