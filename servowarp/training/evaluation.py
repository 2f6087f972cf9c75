"""Score one policy, and watch it."""

import contextlib
from pathlib import Path
from typing import Any

from servowarp.envs.env import Env
from servowarp.errors import ServowarpError
from servowarp.files import naming, read_table
from servowarp.policies.evaluation import AHEAD, Twist, walk, walking_task
from servowarp.policies.policy import Policy
from servowarp.progress import Progress, silent
from servowarp.results import EvalResult
from servowarp.settings import Settings
from servowarp.sim import render
from servowarp.sim.config import SimConfig
from servowarp.sim.recorder import Seconds
from servowarp.sim.setups import Choice, ConfigSource, make_setups, read_earlier_run
from servowarp.training.config import CONFIG, TrainConfig

EPISODES = 256


class EvalOptions(Settings):
    policy: str = "bam"
    command: Twist | None = AHEAD
    """x and y in m/s, yaw in rad/s. None draws commands as the recipe does."""
    duration: Seconds = 20.0


def evaluate(
    policy: str | Path | None = None,
    actuator: Choice | None = None,
    config: ConfigSource = None,
    *,
    servo: str | None = None,
    video: str | Path | None = None,
    viewer: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> EvalResult:
    """One episode in each world. `options` are `command`, `duration`, `SimConfig` fields, and `kp` and the like.

    With neither `actuator` nor `config`, a run's policy meets the robot and actuator that it was trained on.
    `video` and `viewer` show the first world.
    """
    own: dict[str, Any] = {key: options.pop(key) for key in ("command", "duration") if key in options}
    own |= {} if policy is None else {"policy": str(policy)}
    settings = EvalOptions(**read_earlier_run(config).get("probes", {}).get("eval", {}) | own)
    loaded = Policy(settings.policy)
    if servo is not None and actuator is None:
        actuator = "bam"
    if config is None:
        config = _trained_on(loaded).replace(worlds=1 if viewer else EPISODES)
        if actuator is not None:  # it brings its own battery
            config = SimConfig(
                **{key: getattr(config, key) for key in config.model_fields_set - {"actuator", "battery"}}
            )
    setups = make_setups([actuator] if actuator else None, config, servo, **options)
    if len(setups) != 1:
        raise ServowarpError("eval takes one actuator: name it with --actuator, or use `servowarp probe transfer`")
    ((label, setup),) = setups.items()

    env = Env(walking_task(setup, settings.command, settings.duration))
    with contextlib.ExitStack() as screens:
        watchers = [screens.enter_context(render.video(env.sim, Path(video)))] if video else []
        watchers += [screens.enter_context(render.viewer(env.sim))] if viewer else []
        metrics = walk(env, loaded, progress, lambda: all(watch() for watch in watchers))
    record = {
        "probes": {"eval": settings.replace(policy=loaded.source).model_dump(mode="json")},
        "setups": {label: setup.model_dump(mode="json")},
    }
    return EvalResult("eval", record, {"policy": loaded.label, "policy_sha256": loaded.sha256} | metrics)


def _trained_on(policy: Policy) -> SimConfig:
    """From the run's config beside the policy. A policy from elsewhere is meant for the real robot: BAM."""
    record = policy.path.with_name(CONFIG)
    if not record.is_file() or "format" not in read_table(record):
        return SimConfig(actuator="bam")
    with naming(record):
        env = TrainConfig.load(record).env
    keys = "robot", "actuator", "battery", "timestep", "substeps", "integrator", "keyframe"
    return SimConfig(**{key: getattr(env, key) for key in keys})
