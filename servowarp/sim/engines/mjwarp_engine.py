"""MuJoCo Warp, with the whole control step replayed as one graph."""

from collections.abc import Callable

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from servowarp.errors import ServowarpError
from servowarp.runtime.graphs import GraphReplay, can_capture
from servowarp.runtime.kernels import Ints1D, kernel
from servowarp.sim.arrays import copy_worlds
from servowarp.sim.engines.base import Constants
from servowarp.sim.engines.warp_host import WarpHost
from servowarp.sim.health import DIVERGED, OVERFLOWED


@kernel
def _flag_bits(overflow: Ints1D, lost: int, blown_up: int, status: Ints1D) -> None:
    world = wp.tid()
    if (overflow[world] & lost) != 0:
        status[world] = status[world] | OVERFLOWED
    if (overflow[world] & blown_up) != 0:
        status[world] = status[world] | DIVERGED


@kernel
def _flag_counts(nefc: Ints1D, njmax: int, nacon: Ints1D, naconmax: int, status: Ints1D) -> None:
    world = wp.tid()
    if nefc[world] > njmax or nacon[0] > naconmax:
        status[world] = status[world] | OVERFLOWED


class MjwarpEngine(WarpHost):
    def __init__(
        self, model: mujoco.MjModel, worlds: int, max_contacts: int | None, graph: bool, deterministic: bool = False
    ) -> None:
        contacts, rows = _buffer_sizes(model, max_contacts)
        try:
            parts = mjw.put_model(model), mjw.make_data(model, nworld=worlds, nconmax=contacts, njmax=rows)
        except (NotImplementedError, ValueError) as error:
            raise ServowarpError(f'MuJoCo Warp cannot run this model ({error}); try engine = "mujoco"') from None
        super().__init__(model, *parts)
        if hasattr(self.warp_model.opt, "warn_overflow"):
            self.warp_model.opt.warn_overflow = False
        if deterministic and self.device.is_cuda:
            if not hasattr(self.warp_model.opt, "deterministic"):
                raise ServowarpError('this MuJoCo Warp cannot be deterministic; upgrade it, or set engine = "mujoco"')
            self.warp_model.opt.deterministic = True
        self._capture, self._is_running = graph and can_capture(self.device), False
        self.replays: dict[Callable[[], None], GraphReplay] = {}
        """Dropped whenever an array is replaced or newly watched, which a captured graph would not notice."""
        self._watched: dict[str, tuple[wp.array, wp.array]] = {}
        self.data("qacc_warmstart")

    def data(self, name: str) -> wp.array:
        if name not in self._watched:
            live = super().data(name)
            self._watched[name] = live, wp.empty_like(live)
            self.replays.clear()
        return self._watched[name][0]

    def _expand(self, name: str) -> None:
        super()._expand(name)
        self.replays.clear()

    def step(self) -> None:
        mjw.step(self.warp_model, self.warp_data)

    def run(self, work: Callable[[], None]) -> None:
        with wp.ScopedDevice(self.device):
            if not self._capture or self._is_running or self.device.is_capturing:  # then it is part of another graph
                return work()
            if work not in self.replays:
                self.replays[work] = GraphReplay(work, self.device)
            self._is_running = True
            try:
                self.replays[work]()
            finally:
                self._is_running = False

    def between_steps(self, launches: Callable[[], None]) -> Callable[[], None]:
        return launches

    def clear(self, mask: wp.array) -> None:
        with wp.ScopedDevice(self.device):
            mjw.reset_data(self.warp_model, self.warp_data, mask)

    def refresh(self, mask: wp.array, constants: Constants) -> None:
        """MuJoCo Warp recomputes all worlds, so what anyone reads of the others is put back afterwards."""
        watched = [(live, saved) for live, saved in self._watched.values() if live.size]
        with wp.ScopedDevice(self.device):
            for live, saved in watched:
                wp.copy(saved, live)
            if constants:
                self.expand_constants(geometric=True)
            if constants == "inertial":
                self.update_inertia(restore=False)
            elif constants == "all":
                self.update_constants()
            mjw.forward(self.warp_model, self.warp_data)
            for live, saved in watched:
                wp.launch(copy_worlds, self.worlds, [mask, False, saved, live])

    def flag_trouble(self, status: wp.array) -> None:
        data = self.warp_data
        if hasattr(data, "overflow"):
            # Before the bits had public names, each of them meant a loss.
            bits = {flag.name: flag.value for flag in getattr(mjw, "OverflowType", ())}
            blown_up = bits.get("BADQACC", 0)
            # An iteration limit is the model's own choice of accuracy, and loses no constraint.
            lost = ~(blown_up | sum(value for name, value in bits.items() if "ITERATIONS" in name))
            wp.launch(_flag_bits, self.worlds, [data.overflow, lost, blown_up, status], device=self.device)
        else:
            counts = [data.nefc, data.njmax, data.nacon, data.naconmax, status]
            wp.launch(_flag_counts, self.worlds, counts, device=self.device)


def _buffer_sizes(model: mujoco.MjModel, max_contacts: int | None) -> tuple[int, int]:
    """Contacts and constraint rows for one world, with a row for every DOF that could get friction."""
    colliding = (model.geom_contype | model.geom_conaffinity) != 0
    contacts = max_contacts or int(np.clip(4 * (colliding.sum() + model.npair), 8, 128))
    widest = max([3, *model.geom_condim[colliding], *model.pair_dim])
    limits = model.jnt_limited.sum() + 2 * model.ntendon
    return contacts, int(model.nv + limits + 6 * model.neq + contacts * 2 * (widest - 1))
