"""Tasks by name. Ours and other packages' alike come through one entry point group."""

from collections.abc import Mapping
from typing import Any

from servowarp.envs.task import EnvConfig
from servowarp.errors import ServowarpError
from servowarp.plugins import Registry

DEFAULT_TASK = "velocity"
_TASKS = Registry("task", "servowarp.tasks", EnvConfig, key="task")
task_names, task_config = _TASKS.names, _TASKS.find


def register_task(config: type[EnvConfig]) -> type[EnvConfig]:
    """Make a config class known in this process, under the default of its `task`. Usable as a decorator."""
    return _TASKS.register(config)


def parse_task(value: Any) -> EnvConfig:
    """A config from itself, or from a table. One that names no task is of the velocity task."""
    if isinstance(value, EnvConfig):
        if not value.task:
            raise ServowarpError(f'{type(value).__name__} needs a name: add `task: str = "my_task"`, and register it')
        task_config(value.task)
        return value
    if not isinstance(value, Mapping):
        raise ServowarpError(f"expected a task's config or table, got {value!r:.60}")
    return task_config(str(value.get("task", DEFAULT_TASK)))(**value)
