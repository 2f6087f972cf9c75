"""Released modules that now live elsewhere. Programs, pickles and installed entry points still name them."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "servowarp.actuators.bam": "servowarp.actuators.builtin.bam",
    "servowarp.actuators.joints": "servowarp.actuators.mjcf.joints",
    "servowarp.actuators.kernels": "servowarp.runtime.kernels",
    "servowarp.actuators.matched_pd": "servowarp.actuators.builtin.matched_pd",
    "servowarp.actuators.pd": "servowarp.actuators.builtin.pd",
    "servowarp.actuators.ranges": "servowarp.ranges",
    "servowarp.actuators.servo": "servowarp.servos.catalogue",
    "servowarp.envs.policy": "servowarp.policies.policy",
    "servowarp.envs.velocity": "servowarp.envs.tasks.velocity",
    "servowarp.envs.velocity.config": "servowarp.envs.tasks.velocity.config",
    "servowarp.identification.logs": "servowarp.logs",
    "servowarp.identification.logs.log": "servowarp.logs",
    "servowarp.sim.feet": "servowarp.sim.contacts.feet",
}


class MovedModules(MetaPathFinder, Loader):
    """Importing an old name gives the new module itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
