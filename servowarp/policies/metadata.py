"""The contract in an ONNX file's metadata, as mjlab writes it and as we do."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from servowarp.envs.tasks.velocity.events import BODY, COMMANDS, HEAD
from servowarp.envs.tasks.velocity.robot import JOINT_NAMES, TRUNK
from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.policies.contract import Contract, Term

CONTRACT_KEY = "servowarp_contract"
Exporter = Literal["servowarp", "servowarp 0.1", "mjlab", "unknown"]


def recipe_contract(home: Sequence[float] | None = None, rate: float = 50.0, timestep: float | None = None) -> Contract:
    """Of Microduck's velocity task. Its head and body commands are at rest."""
    state = ["angular_velocity", "gravity", "joint_position", "joint_velocity", "last_action"]
    return Contract(
        joint_names=JOINT_NAMES,
        default_pose="home" if home is None else home,
        action_scale=1.0,
        rate=rate,
        timestep=timestep,
        imu=f"body:{TRUNK}",
        observations=[*state, "command", "head_command", "body_command"],
        terms={
            "head_command": Term(kind="constant", size=BODY - HEAD),
            "body_command": Term(kind="constant", size=COMMANDS - BODY),
        },
    )


def read_metadata(metadata: Mapping[str, str]) -> tuple[Exporter, Contract]:
    with naming("its metadata"):
        try:
            if CONTRACT_KEY in metadata:
                return "servowarp", Contract(**json.loads(metadata[CONTRACT_KEY]))
            if metadata.keys() >= {"joint_names", "home", "iterations"}:
                return "servowarp 0.1", recipe_contract(json.loads(metadata["home"]))
            if metadata.keys() & {"observation_names", "default_joint_pos"}:
                return "mjlab", _from_mjlab(metadata)
        except ServowarpError:
            raise
        except (ValueError, TypeError) as error:
            raise ServowarpError(f"cannot be read ({error}); export the policy again") from None
    return "unknown", Contract()


def _from_mjlab(metadata: Mapping[str, str]) -> Contract:
    """Lists are joined by commas, and lists within them by semicolons."""

    def items(key: str) -> list[str]:
        return [item.strip(" []\"'") for item in metadata[key].split(",")] if metadata.get(key) else []

    def numbers(key: str) -> list[float] | None:
        return [float(item) for item in items(key)] or None

    names = items("observation_names")

    def by_term(key: str) -> list[tuple[str, list[float]]]:
        rows = [[float(value) for value in item.split(";")] for item in items(f"observation_terms_{key}")]
        if rows and len(rows) != len(names):
            raise ValueError(f"observation_terms_{key} has {len(rows)} entries for {len(names)} terms")
        return list(zip(names, rows, strict=False))

    terms: dict[str, dict[str, Any]] = {name: {} for name in names}
    for name, scale in by_term("scale"):
        terms[name]["scale"] = scale
    for name, bounds in by_term("clip"):
        if np.isfinite(bounds).any():
            terms[name]["clip"] = np.clip(bounds, -sys.float_info.max, sys.float_info.max).tolist()
    for name, (length,) in by_term("history_length"):
        terms[name]["history"] = max(1, int(length))
    stacked = "False" in items("observation_terms_flatten_history_dim")  # as (history, frame)
    scales, stiffness, damping = numbers("action_scale"), numbers("joint_stiffness"), numbers("joint_damping")
    if set(stiffness or ()) <= {1.0} and not any(damping or ()):  # the gains of plain motors, and of no PD
        stiffness = damping = None
    return Contract(
        joint_names=items("joint_names") or None,
        default_pose=numbers("default_joint_pos"),
        action_scale=scales[0] if scales and len(scales) == 1 else scales,
        stiffness=stiffness,
        damping=damping,
        observations=names or None,
        terms={name: Term(**term) for name, term in terms.items() if term},
        history_layout="frames" if stacked else "terms",
        history_order="oldest_first",
        history_start="repeat",
    )
