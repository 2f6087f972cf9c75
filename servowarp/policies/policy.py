"""A policy as an ONNX file, with the contract that its metadata and its TOML file state."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError, suggest
from servowarp.files import DATA, naming, read_table
from servowarp.policies.contract import ContractSource, read_contract
from servowarp.policies.metadata import read_metadata, read_task, recipe_contract
from servowarp.policies.network import Network

BUNDLED_POLICIES = ("pd", "matched_pd", "bam")
"""Those that walk, each named for the actuator that it was trained on."""
_BUNDLED = (*BUNDLED_POLICIES, "sit_stand", "ground_pick", "0.1/bam")
POLICY_FILE = "policy.onnx"
ACTOR_SIZE, JOINTS = 61, 14  # of the recipe's contract
_CONFIG_KEYS = {"actuator", "type", "robot", "worlds", "preset", "env", "ppo", "iterations"}
_NO_CONTRACT = (
    f"with no contract it is taken for Microduck's, which takes {ACTOR_SIZE} observations and gives {JOINTS} actions. "
    "For another, write `joints`, `default_pose`, `action_scale` and `observations` in a TOML file, and pass it as "
    "--contract (see docs/policies.md)"
)


class Policy:
    """`source` is a bundled policy's name, an ONNX file, or the folder of a run.

    `contract` is a TOML file, or its keys, to lay over the metadata. None takes NAME.toml beside NAME.onnx, if any.
    """

    def __init__(self, source: str | Path, contract: ContractSource | None = None) -> None:
        self.source = source_of(source)
        path = DATA / "policies" / source if _is_bundled(source) else Path(self.source)
        self.path = path = path / POLICY_FILE if path.is_dir() else path
        self.label = path.parent.name if path.name == POLICY_FILE else path.stem
        with naming(source):
            _check_file(path)
            self._network = Network(path)
            self._exporter, recorded = read_metadata(self._network.metadata)
            self._task = read_task(self._network.metadata)
        self._given = read_contract(_beside(path) if contract is None else contract)
        with naming(source):
            if self._exporter == "unknown" and not self._given.table():
                self._check_microducks_sizes()
                recorded = recipe_contract()
            self._contract = recorded.overlaid(self._given)
        self.sha256 = hashlib.sha256(path.read_bytes()).hexdigest()

    def _check_microducks_sizes(self) -> None:
        network = self._network
        if network.size not in (None, ACTOR_SIZE):
            raise ServowarpError(f"its input has shape {network.input_shape}; {_NO_CONTRACT}")
        try:
            count = self._count_actions(ACTOR_SIZE)
        except ServowarpError as error:
            raise ServowarpError(f"{error}; {_NO_CONTRACT}") from None
        if count != JOINTS:
            raise ServowarpError(f"its output has shape {network.output_shape}; {_NO_CONTRACT}")

    def _count_actions(self, size: int) -> int:
        count = self(np.zeros((2, size))).shape[1]
        self.reset()
        return count

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """(worlds, observations) to (worlds, actions). A recurrent policy keeps each world's state between calls."""
        return self._network(observations)

    def reset(self, worlds: np.ndarray | None = None) -> None:
        """Clear the recurrent state of all worlds, or of a mask of them."""
        self._network.reset(worlds)

    def act(self, observations: Any) -> np.ndarray:
        """For an `Env`'s "actor" observations, or for a NumPy array."""
        actions = self(observations if isinstance(observations, np.ndarray) else observations.numpy())
        if not np.isfinite(actions).all():
            raise ServowarpError(f"{self.source}: the policy gave NaN or infinity; check its weights and normaliser")
        return actions


def source_of(source: str | Path) -> str:
    """A bundled name, or an absolute path."""
    return str(source if _is_bundled(source) else Path(source).expanduser().resolve())


def _is_bundled(source: str | Path) -> bool:
    """A run's folder goes before a bundled policy of its name, but for the two names of release 0.1."""
    return source in ("pd", "bam") or (source in _BUNDLED and not Path(source, POLICY_FILE).is_file())


def _beside(path: Path) -> ContractSource:
    """NAME.toml, unless it is the config of a simulation or of a training."""
    file = path.with_suffix(".toml")
    return file if file.is_file() and not read_table(file).keys() & _CONFIG_KEYS else {}


def _check_file(path: Path) -> None:
    if not path.is_file():
        hint = "give an ONNX file or a run's folder"
        if not path.suffix and path.parent == Path.cwd().resolve():  # a bare name
            hint = suggest(path.name, _BUNDLED)
        raise ServowarpError(f"no such policy; {hint}")
    if path.suffix in (".pt", ".pth"):
        raise ServowarpError("this is a torch file; `servowarp export` makes ONNX of a checkpoint")
