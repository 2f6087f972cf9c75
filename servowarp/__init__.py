"""Measured servo models as Warp kernels for MuJoCo. The actuator is a setting."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from servowarp.actuators.bam import Bam
    from servowarp.actuators.battery import Battery
    from servowarp.actuators.matched_pd import MatchedPD
    from servowarp.actuators.pd import PD
    from servowarp.actuators.ranges import Range
    from servowarp.actuators.servo import Servo, bundled_servos, load_servo
    from servowarp.errors import ServowarpError
    from servowarp.sim.config import SimConfig
    from servowarp.sim.feet import Feet
    from servowarp.sim.own_loop import Servos, attach, attach_warp, prepare
    from servowarp.sim.randomize import Randomize
    from servowarp.sim.sim import Sim

# Imported on first use, so that the command line starts without Warp or MuJoCo.
_HOMES = {
    "Bam": "actuators.bam",
    "Battery": "actuators.battery",
    "Feet": "sim.feet",
    "MatchedPD": "actuators.matched_pd",
    "PD": "actuators.pd",
    "Randomize": "sim.randomize",
    "Range": "actuators.ranges",
    "Servo": "actuators.servo",
    "Servos": "sim.own_loop",
    "ServowarpError": "errors",
    "Sim": "sim.sim",
    "SimConfig": "sim.config",
    "attach": "sim.own_loop",
    "attach_warp": "sim.own_loop",
    "bundled_servos": "actuators.servo",
    "load_servo": "actuators.servo",
    "prepare": "sim.own_loop",
}

__all__ = [
    "PD",
    "Bam",
    "Battery",
    "Feet",
    "MatchedPD",
    "Randomize",
    "Range",
    "Servo",
    "Servos",
    "ServowarpError",
    "Sim",
    "SimConfig",
    "attach",
    "attach_warp",
    "bundled_servos",
    "load_servo",
    "prepare",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'servowarp' has no attribute {name!r}")
    return getattr(importlib.import_module(f"servowarp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
