"""A walking policy as an ONNX file: 61 observations in, 14 joint offsets from the home pose out."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from servowarp.envs.tasks.velocity.observations import ACTOR_SIZE
from servowarp.envs.tasks.velocity.robot import JOINTS
from servowarp.errors import ServowarpError, suggest
from servowarp.files import DATA, naming

BUNDLED_POLICIES = ("pd", "bam")
POLICY_FILE = "policy.onnx"
_NUMBERS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_CONTRACT = f"a Microduck policy takes {ACTOR_SIZE} observations and gives {JOINTS} actions"


class Policy:
    """`source` is a bundled policy's name, an ONNX file, or the folder of a run."""

    def __init__(self, source: str | Path) -> None:
        self.source = source if source in BUNDLED_POLICIES else str(Path(source).expanduser().resolve())
        path = DATA / "policies" / source if source in BUNDLED_POLICIES else Path(self.source)
        self.path = path = path / POLICY_FILE if path.is_dir() else path
        self.label = path.parent.name if path.name == POLICY_FILE else path.stem
        with naming(source):
            self._session = _open(path)
            self._check_contract()
        self.sha256 = hashlib.sha256(path.read_bytes()).hexdigest()

    def _check_contract(self) -> None:
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            names = ", ".join(port.name for port in inputs)
            raise ServowarpError(f"has {len(inputs)} inputs ({names}), as a recurrent policy would; {_CONTRACT}")
        port = inputs[0]
        shape = [size if isinstance(size, int) else None for size in port.shape]
        if shape[:-1] not in ([], [None], [1]) or shape[-1:] not in ([], [None], [ACTOR_SIZE]):
            raise ServowarpError(f"its input has shape {port.shape}; {_CONTRACT}")
        if port.type not in _NUMBERS:
            raise ServowarpError(f"its input is a {port.type}; {_CONTRACT}, as floating-point numbers")
        self._input, self._number = port.name, _NUMBERS[port.type]
        outputs = [port.name for port in self._session.get_outputs()]
        self._output = "actions" if "actions" in outputs else outputs[0]
        # A robot runs one observation at a time, so many exports take nothing else.
        self._row_shape = {(): (-1,), (1,): (1, -1)}.get(tuple(shape[:-1])) if shape else None  # type: ignore[arg-type]
        self(np.zeros((2, ACTOR_SIZE)))

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """(worlds, 61) to (worlds, 14)."""
        rows = np.asarray(observations, dtype=self._number)
        batches = [rows] if self._row_shape is None else [row.reshape(self._row_shape) for row in rows]
        try:
            outputs = [np.asarray(self._session.run([self._output], {self._input: batch})[0]) for batch in batches]
        except Exception as error:  # onnxruntime's errors share no other base
            raise ServowarpError(f"cannot be run ({' '.join(str(error).split())}); {_CONTRACT}") from None
        actions = np.vstack(outputs)
        if actions.shape != (len(rows), JOINTS) or actions.dtype.kind != "f":
            raise ServowarpError(f"its output has shape {list(outputs[0].shape)} and type {actions.dtype}; {_CONTRACT}")
        return actions

    def act(self, observations: Any) -> np.ndarray:
        """For an `Env`'s "actor" observations."""
        actions = self(observations.numpy())
        if not np.isfinite(actions).all():
            raise ServowarpError(f"{self.source}: the policy gave NaN or infinity; check its weights and normaliser")
        return actions


def _open(path: Path) -> onnxruntime.InferenceSession:
    if not path.is_file():
        hint = "give an ONNX file or a run's folder"
        if not path.suffix and path.parent == Path.cwd().resolve():  # a bare name
            hint = suggest(path.name, BUNDLED_POLICIES)
        raise ServowarpError(f"no such policy; {hint}")
    if path.suffix in (".pt", ".pth"):
        raise ServowarpError("this is a torch file; `servowarp export` makes ONNX of a checkpoint")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its idle threads would spin, and take cores from the physics
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ServowarpError(f"not an ONNX model that onnxruntime can load ({' '.join(str(error).split())})") from None
