"""How far a fitted servo on a MuJoCo pendulum, run through Sim, strays from the fitter's own rollout.

Run it from the repository's root, as `python -m benchmarks.fit_in_sim RESULT.json`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from servowarp.actuators.servo import Servo
from servowarp.identification import FitConfig
from servowarp.identification.logs import read_logs
from tests.identification.pendulum import distance_from_sim


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="the result.json of a fit")
    parser.add_argument("--every", type=int, default=1, help="take one log in so many")
    options = parser.parse_args()

    result = json.loads(options.result.read_text())
    config, servo = FitConfig(**result["config"]), Servo(**result["results"]["params"]).replace(ensemble=())
    logs = read_logs(config.logs, config.reading, servo.firmware.voltage)[0][:: options.every]
    with tempfile.TemporaryDirectory() as folder:
        mrad = 1000 * np.array([distance_from_sim(Path(folder), log, servo, config.timestep) for log in logs])
    print(f"{len(logs)} logs: mean {mrad.mean():.3g}, median {np.median(mrad):.3g}, worst {mrad.max():.3g} mrad")


if __name__ == "__main__":
    main()
