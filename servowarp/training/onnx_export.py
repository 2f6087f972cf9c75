"""A checkpoint's actor as ONNX: 61 raw observations in, 14 joint offsets from the home pose out."""

import io
import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict

from servowarp.envs.tasks.velocity.observations import ACTOR_SIZE
from servowarp.envs.tasks.velocity.robot import JOINT_NAMES, JOINTS
from servowarp.errors import ServowarpError
from servowarp.files import write_whole
from servowarp.policies.metadata import CONTRACT_KEY, recipe_contract
from servowarp.sim.robot import load_spec
from servowarp.sim.sim import CONTROL_PERIOD
from servowarp.training.checkpoint import Checkpoint
from servowarp.training.learner import runner_config

_OPSET = 13  # old enough for the runtime on a robot's board


class _DeployedActor(torch.nn.Module):
    """The actor's mean action, from raw observations to joint offsets."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        actor = load_actor(checkpoint)
        self.normalizer, self.mlp = actor.obs_normalizer, actor.mlp
        self.scale, self.shift = (checkpoint.learner[key].float() for key in ("action_scale", "action_shift"))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.mlp(self.normalizer(observations)) * self.scale + self.shift


def export(checkpoint: Checkpoint | str | Path, path: str | Path) -> None:
    """The normaliser and the action's scale and offset are inside, so a runtime only adds the home pose."""
    if not isinstance(checkpoint, Checkpoint):
        checkpoint = Checkpoint.load(checkpoint)
    content = io.BytesIO()
    # The TorchScript exporter is deprecated, but its successor takes seconds and cannot write this opset.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            _DeployedActor(checkpoint).eval(),
            (torch.zeros(1, ACTOR_SIZE),),
            content,  # type: ignore[arg-type]
            input_names=["obs"],
            output_names=["actions"],
            dynamic_axes={"obs": {0: "batch"}, "actions": {0: "batch"}},
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(content.getvalue())
    model.producer_name, model.producer_version = "servowarp", ""
    about = {"joint_names": JOINT_NAMES, "home": checkpoint.learner["home"], "iterations": checkpoint.iterations}
    about[CONTRACT_KEY] = _contract(checkpoint)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    onnx.checker.check_model(model)
    write_whole(Path(path), model.SerializeToString())


def _contract(checkpoint: Checkpoint) -> dict[str, Any]:
    env = checkpoint.config.env
    timestep = env.timestep
    with suppress(ServowarpError):  # the robot's file may have moved since the run
        timestep = timestep or float(load_spec(env.robot).option.timestep)
    period = CONTROL_PERIOD
    if timestep:
        period = timestep * (env.substeps or max(1, round(CONTROL_PERIOD / timestep)))
    return recipe_contract(checkpoint.learner["home"], round(1 / period, 9), timestep).table()


def load_actor(checkpoint: Checkpoint) -> MLPModel:
    settings = runner_config(checkpoint.config.ppo)["actor"]
    del settings["class_name"]
    example = TensorDict({"actor": torch.zeros(1, ACTOR_SIZE)}, batch_size=[1])
    with torch.random.fork_rng(devices=[]):  # new layers draw their weights, which must not disturb a training
        actor = MLPModel(example, {"actor": ["actor"]}, "actor", JOINTS, **settings)
    actor.load_state_dict(checkpoint.learner["ppo"]["actor_state_dict"])
    return actor.eval()
