"""Measured servo models as Warp kernels for MuJoCo. The actuator is a setting."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from servowarp.moved import MovedModules

if TYPE_CHECKING:
    from servowarp.actuators.battery import Battery
    from servowarp.actuators.builtin.bam import Bam
    from servowarp.actuators.builtin.matched_pd import MatchedPD
    from servowarp.actuators.builtin.pd import PD
    from servowarp.errors import ServowarpError
    from servowarp.ranges import Range
    from servowarp.servos.catalogue import bundled_servos, load_servo
    from servowarp.servos.servo import Servo
    from servowarp.sim.config import SimConfig
    from servowarp.sim.contacts.feet import Feet
    from servowarp.sim.own_loop import Servos, attach, attach_warp, prepare
    from servowarp.sim.randomize import Randomize
    from servowarp.sim.sim import Sim

sys.meta_path.insert(0, MovedModules())

# Imported on first use, so that the command line starts without Warp or MuJoCo.
_HOMES = {
    "Bam": "actuators.builtin.bam",
    "Battery": "actuators.battery",
    "Feet": "sim.contacts.feet",
    "MatchedPD": "actuators.builtin.matched_pd",
    "PD": "actuators.builtin.pd",
    "Randomize": "sim.randomize",
    "Range": "ranges",
    "Servo": "servos.servo",
    "Servos": "sim.own_loop",
    "ServowarpError": "errors",
    "Sim": "sim.sim",
    "SimConfig": "sim.config",
    "attach": "sim.own_loop",
    "attach_warp": "sim.own_loop",
    "bundled_servos": "servos.catalogue",
    "load_servo": "servos.catalogue",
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
