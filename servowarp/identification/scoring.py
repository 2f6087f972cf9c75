"""Score an existing servo against bench logs."""

import numpy as np

from servowarp.files import naming
from servowarp.identification import flags
from servowarp.identification.comparison import compare
from servowarp.identification.config import ScoreConfig
from servowarp.identification.rollouts.base import as_candidates, as_simulated
from servowarp.identification.rollouts.pendulum import PendulumRollout
from servowarp.identification.stated import stated_settings, unused_settings, with_scales
from servowarp.logs import read_logs
from servowarp.results import ScoreResult
from servowarp.runtime.devices import warp_device
from servowarp.servos.catalogue import load_servo
from servowarp.servos.servo import table_of


def score(config: ScoreConfig) -> ScoreResult:
    """The error of a servo on some logs, with nothing fitted."""
    servo = load_servo(config.servo, config.model)
    if config.q_offset is not None:
        servo = servo.replace(q_offset=config.q_offset)
    config = config.replace(
        servo=servo.replace(ensemble=()),
        timestep=config.timestep or (servo.fit or {}).get("timestep") or 0.005,
        logs=[path.resolve() for path in config.logs],
    )
    with naming(servo.actuator):
        servo, given = (
            servo.configured(preset=config.preset, registers=config.registers),
            config._written(table_of(servo)),
        )
    logs, skipped = read_logs(config.logs, config.reading, servo.firmware.voltage)
    settings = [
        {name: value for name, value in stated_settings(log, servo).items() if name not in given} for log in logs
    ]
    rollout = PendulumRollout(logs, config.timestep, warp_device(config.device), settings)  # type: ignore[arg-type]
    servo = with_scales(servo, logs)
    error = rollout.errors(as_candidates([as_simulated(servo, rollout.timestep)]))[0]
    compared = compare(rollout, {servo.model: servo}, np.zeros(len(logs), dtype=bool))
    results = {
        servo.model: {"mae_rad": error} | compared["by_torque"][servo.model],
        "flags": [*flags.mismatch_flags(logs, servo), *unused_settings(logs, servo), *flags.rig_flags(servo)],
        **compared,
        "skipped": skipped,
    }
    return ScoreResult("score", config.model_dump(mode="json", exclude_none=True), results)
