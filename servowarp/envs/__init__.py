"""Tasks on a `Sim`. Importing this registers them with Gymnasium."""

from typing import TYPE_CHECKING

import gymnasium
import lazy_loader

from servowarp.envs.env import Env
from servowarp.envs.parts.settings import Parts
from servowarp.envs.registry import register_task
from servowarp.envs.task import Buffers, EnvConfig, Task
from servowarp.envs.tasks.ground_pick.config import GroundPickConfig
from servowarp.envs.tasks.sit_stand.config import SitStandConfig
from servowarp.envs.tasks.velocity.config import VelocityConfig
from servowarp.envs.vector import VectorEnv

# `Policy` was released here, and belongs to a higher layer. It is fetched on first use, by its old module's name.
if TYPE_CHECKING:
    from servowarp.policies.policy import Policy
else:
    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"policy": ["Policy"]})

__all__ = [
    "Buffers",
    "Env",
    "EnvConfig",
    "GroundPickConfig",
    "Parts",
    "Policy",
    "SitStandConfig",
    "Task",
    "VectorEnv",
    "VelocityConfig",
    "register_task",
]

for _name, _task in (("Velocity", "velocity"), ("SitStand", "sit_stand"), ("GroundPick", "ground_pick")):
    gymnasium.register(
        f"servowarp/Microduck{_name}-v0", vector_entry_point="servowarp.envs.vector:make_task", kwargs={"task": _task}
    )
