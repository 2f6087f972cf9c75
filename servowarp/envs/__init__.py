"""Tasks on a `Sim`. Importing this registers them with Gymnasium."""

import gymnasium

from servowarp.envs.env import Env
from servowarp.envs.task import Buffers, EnvConfig, Task
from servowarp.envs.tasks.velocity.config import VelocityConfig
from servowarp.envs.vector import VectorEnv
from servowarp.policies.policy import Policy

__all__ = ["Buffers", "Env", "EnvConfig", "Policy", "Task", "VectorEnv", "VelocityConfig"]

gymnasium.register("servowarp/MicroduckVelocity-v0", vector_entry_point="servowarp.envs.vector:make_velocity")
