"""C MuJoCo on all cores, through `mujoco.batch`. Warp works on its memory without a copy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import mujoco
import mujoco.batch
import numpy as np
import warp as wp

from servowarp.runtime.graphs import GraphReplay, can_capture
from servowarp.runtime.threads import cores
from servowarp.sim.arrays import share
from servowarp.sim.health import DIVERGED, OVERFLOWED

_WORLDS_PER_THREAD = 256  # for our kernels: fewer are done before a thread has woken
_WARNING = mujoco.mjtWarning
_OVERFLOWS = [int(_WARNING.mjWARN_CONTACTFULL), int(_WARNING.mjWARN_CNSTRFULL)]
_BLOW_UPS = [int(getattr(_WARNING, f"mjWARN_BAD{what}")) for what in ("QPOS", "QVEL", "QACC", "CTRL")]


class MujocoEngine:
    real = wp.float64

    def __init__(self, model: mujoco.MjModel, worlds: int, threads: int | None, graph: bool) -> None:
        self.model, self.worlds, self.device = model, worlds, wp.get_device("cpu")
        self.batch = mujoco.batch.Batch(model, worlds, threads or cores())
        self.threads = max(1, min(threads or cores(), worlds // _WORLDS_PER_THREAD))
        self._capture = graph and self.threads == 1 and can_capture(self.device)
        self._errors = np.zeros(worlds, dtype=np.int32)

    def data(self, name: str) -> wp.array:
        return share(self.batch.bind(name))

    def per_world(self, name: str) -> wp.array:
        return share(self.batch.expand(name))

    def step(self) -> None:
        try:
            self.batch.step()
        except mujoco.batch.SimulationError as error:
            self._record(error)

    def run(self, work: Callable[[], None]) -> None:
        with _quiet():
            work()

    def between_steps(self, launches: Callable[[], None]) -> Callable[[], None]:
        return GraphReplay(launches, self.device, only_alone=True) if self._capture else launches

    def clear(self, mask: wp.array) -> None:
        self.batch.reset(np.flatnonzero(mask.numpy()), stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._errors[mask.numpy()] = 0

    def refresh(self, mask: wp.array, constants: bool) -> None:
        worlds = np.flatnonzero(mask.numpy())
        with _quiet():
            if constants:
                self.batch.set_const(worlds)
            try:
                self.batch.forward(worlds)
            except mujoco.batch.SimulationError as error:
                self._record(error)

    def _record(self, error: mujoco.batch.SimulationError) -> None:
        """The failed worlds keep their last state, and the others have run."""
        for world in error.ids:
            message = self.batch.error(world).lower()
            self._errors[world] |= OVERFLOWED if "memory" in message or "overflow" in message else DIVERGED

    def flag_trouble(self, status: wp.array) -> None:
        counts = self.batch.warning[:, :, 1]
        if counts.any() or self._errors.any():
            warned = DIVERGED * counts[:, _BLOW_UPS].any(axis=1) | OVERFLOWED * counts[:, _OVERFLOWS].any(axis=1)
            status.numpy()[:] |= self._errors | warned.astype(np.int32)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back MuJoCo's line per troubled world, and its log file. `Sim.health` reports them instead."""
    before, silent = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    silent.logto_console = silent.logto_file = False
    silent.set()
    try:
        yield
    finally:
        before.set()
