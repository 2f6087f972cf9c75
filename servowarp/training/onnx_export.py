"""A checkpoint's actor as ONNX: 61 raw observations in, 14 joint offsets from the home pose out."""

import json
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from rsl_rl.models import MLPModel
from tensordict import TensorDict

from servowarp.envs.tasks.velocity.observations import ACTOR_SIZE
from servowarp.envs.tasks.velocity.robot import JOINT_NAMES, JOINTS
from servowarp.files import write_whole
from servowarp.training.checkpoint import Checkpoint
from servowarp.training.learner import runner_config

_OPSET, _IR_VERSION = 13, 7  # old enough for the runtime on a robot's board


def export(checkpoint: Checkpoint | str | Path, path: str | Path) -> None:
    """The normaliser and the action's scale and offset are inside, so a runtime only adds the home pose.

    The graph is written node by node: torch's exporter takes longer than a short training does.
    """
    if not isinstance(checkpoint, Checkpoint):
        checkpoint = Checkpoint.load(checkpoint)
    actor, state = load_actor(checkpoint), checkpoint.learner
    steps: list[tuple[str, list[torch.Tensor]]] = []
    if actor.obs_normalization:
        normalizer = actor.obs_normalizer
        steps += [("Sub", [normalizer.mean]), ("Div", [normalizer.std + normalizer.eps])]
    for layer in actor.mlp:
        steps.append(("Gemm", [layer.weight.T, layer.bias]) if isinstance(layer, torch.nn.Linear) else ("Elu", []))
    steps += [("Mul", [state["action_scale"]]), ("Add", [state["action_shift"]])]

    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []
    flow = ["obs", *(f"value_{number}" for number in range(1, len(steps))), "actions"]
    for number, (operation, operands) in enumerate(steps):
        names = [f"constant_{number}_{index}" for index in range(len(operands))]
        constants += map(numpy_helper.from_array, (values.detach().cpu().float().numpy() for values in operands), names)
        nodes.append(helper.make_node(operation, [flow[number], *names], [flow[number + 1]]))
    graph = helper.make_graph(nodes, "policy", [_port("obs", ACTOR_SIZE)], [_port("actions", JOINTS)], constants)
    model = helper.make_model(
        graph, producer_name="servowarp", opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
    )
    about = {"joint_names": JOINT_NAMES, "home": state["home"], "iterations": checkpoint.iterations}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    onnx.checker.check_model(model)
    write_whole(Path(path), model.SerializeToString())


def load_actor(checkpoint: Checkpoint) -> MLPModel:
    settings = runner_config(checkpoint.config.ppo)["actor"]
    del settings["class_name"]
    example = TensorDict({"actor": torch.zeros(1, ACTOR_SIZE)}, batch_size=[1])
    with torch.random.fork_rng(devices=[]):  # new layers draw their weights, which must not disturb a training
        actor = MLPModel(example, {"actor": ["actor"]}, "actor", JOINTS, **settings)
    actor.load_state_dict(checkpoint.learner["ppo"]["actor_state_dict"])
    return actor.eval()


def _port(name: str, size: int) -> Any:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])
