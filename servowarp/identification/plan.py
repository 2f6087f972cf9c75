"""From a config and its logs to the firmware that a fit works with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError, suggest
from servowarp.files import naming
from servowarp.identification.config import FitConfig
from servowarp.identification.rollouts.pendulum import pendulum_of
from servowarp.identification.search.ladder import CONTAINS
from servowarp.identification.search.space import check_names
from servowarp.logs import Log
from servowarp.servos.catalogue import bundled_firmware, bundled_servos, load_servo
from servowarp.servos.parameters import FITTED_ON_REQUEST, models_with
from servowarp.servos.servo import Firmware

_MOST_LOAD = 20  # times the stall torque: centimetres or grams give 100 or 1,000 times a real rig's


def wanted_models(config: FitConfig) -> list[str]:
    return sorted(CONTAINS) if config.model in ("all", "auto") else [config.model]


def known_firmware(config: FitConfig) -> dict[str, Any]:
    """The constants that are bundled or given. Mistakes in them and in names show before any log is read."""
    bundled = bundled_firmware()
    name = config.servo.lower()
    if name not in bundled and not config.firmware:
        raise ServowarpError(
            f"servo {config.servo!r} is not bundled; {suggest(name, bundled)} For another servo give its constants, "
            "as in --firmware error_gain=0.1, or give --firmware control=voltage to have them fitted"
        )
    given = (bundled[name].model_dump(exclude_none=True) if name in bundled else {}) | config.firmware
    with naming("firmware"):
        checked = Firmware(error_gain=1.0, voltage=1.0).replace(**given)
    check_names(config.fix, config.bound, wanted_models(config))
    if config.model == "auto" and not models_with([*config.fix, *config.bound]):
        raise ServowarpError("no one friction model has all the parameters that --fix and --bound name")
    return checked.model_dump(include=set(given), exclude_none=True)


def resolve(config: FitConfig, logs: Sequence[Log]) -> FitConfig:
    """The config with its whole firmware spelt out, and every firmware parameter that is fitted in `free`."""
    known = known_firmware(config)
    name = config.servo.lower() if config.servo.lower() in bundled_firmware() else config.servo
    _refuse_impossible_load(name, logs)
    free = {*config.free, *config.bound}
    if "error_gain" not in known:
        free |= {"error_gain_ratio"}
        free |= {"max_velocity"} if "max_velocity" not in known else set()
        free |= {"current_limit"} if "max_current" not in known else set()
    elif "max_velocity" in known.keys() - config.firmware.keys():
        free |= {"error_gain_ratio", "max_velocity"}  # Feetech publishes neither, so BAM fits both

    # The file remembers the supply that it was measured at.
    known["voltage"] = config.firmware.get("voltage") or round(float(np.median([log.supply or 0 for log in logs])), 3)
    guessed: dict[str, Any] = {}
    kp = float(np.median([log.kp or 0.0 for log in logs]))
    if name not in bundled_firmware():
        guessed["kp"] = kp
    # Only a scale for `error_gain_ratio`: three times the rig's load, or full duty, at a third of a radian.
    amps = max(pendulum_of(log).load for log in logs) / (float(known["voltage"]) / 10)
    guessed["error_gain"] = (9 * amps if known.get("control") == "current" and amps else 3) / kp
    return config.replace(
        servo=name,
        firmware=Firmware(**guessed | known).model_dump(exclude_none=True),
        free=[each for each in FITTED_ON_REQUEST if each in free and each not in config.fix],
    )


def _refuse_impossible_load(name: str, logs: Sequence[Log]) -> None:
    if name not in bundled_servos():
        return
    servo, heaviest = load_servo(name), max(map(pendulum_of, logs), key=lambda pendulum: pendulum.load)
    if (times := heaviest.load / servo.stall_torque(servo.firmware.voltage)) > _MOST_LOAD:
        raise ServowarpError(
            f"{heaviest.mass:g} kg at {heaviest.length:g} m is {times:.0f} times the stall torque of the {name}; "
            "check --servo, and that the mass is in kg and the length in m"
        )
