"""MuJoCo Warp, with the whole control step replayed as one graph."""

from collections.abc import Callable
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from servowarp.actuators.kernels import Ints1D, Replay, can_capture, kernel
from servowarp.errors import ServowarpError, suggest
from servowarp.sim.arrays import copy_worlds
from servowarp.sim.health import DIVERGED, OVERFLOWED

# What `set_const` derives from masses and armature. Left shared, every world would get the first one's.
_CONSTANTS = ("body_subtreemass", "body_invweight0", "dof_invweight0", "tendon_invweight0", "actuator_acc0")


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


class MjwarpEngine:
    real, threads = wp.float32, 1

    def __init__(self, model: mujoco.MjModel, worlds: int, max_contacts: int | None, graph: bool) -> None:
        self.model, self.worlds, self.device = model, worlds, wp.get_device()
        contacts, rows = _buffer_sizes(model, max_contacts)
        try:
            self.warp_model = mjw.put_model(model)
            self.warp_data = mjw.make_data(model, nworld=worlds, nconmax=contacts, njmax=rows)
        except (NotImplementedError, ValueError) as error:
            raise ServowarpError(f'MuJoCo Warp cannot run this model ({error}); try engine = "mujoco"') from None
        if hasattr(self.warp_model.opt, "warn_overflow"):
            self.warp_model.opt.warn_overflow = False
        self._capture = graph and can_capture(self.device)
        self.replay: Replay | None = None
        self._watched: dict[str, tuple[wp.array, wp.array]] = {}
        self._expanded: set[str] = set()
        self.data("qacc_warmstart")

    def data(self, name: str) -> wp.array:
        if name not in self._watched:
            if not hasattr(self.warp_data, name):
                raise ServowarpError(f"MuJoCo Warp has no {name!r}; {suggest(name, vars(self.warp_data))}")
            live = flatten(getattr(self.warp_data, name))
            self._watched[name] = live, wp.empty_like(live)
        return self._watched[name][0]

    def per_world(self, name: str) -> wp.array:
        if name not in self._expanded:
            self._expanded.add(name)
            if expand_field(self.warp_model, name, self.worlds):
                self.replay = None  # a captured graph would go on reading the old array
        return flatten(getattr(self.warp_model, name))

    def step(self) -> None:
        mjw.step(self.warp_model, self.warp_data)

    def run(self, control_step: Callable[[], None]) -> None:
        with wp.ScopedDevice(self.device):
            if self._capture and self.replay is None:
                self.replay = Replay(control_step, self.device)
            (self.replay or control_step)()

    def between_steps(self, launches: Callable[[], None]) -> Callable[[], None]:
        return launches

    def clear(self, mask: wp.array) -> None:
        with wp.ScopedDevice(self.device):
            mjw.reset_data(self.warp_model, self.warp_data, mask)

    def refresh(self, mask: wp.array, constants: bool) -> None:
        """MuJoCo Warp recomputes all worlds, so what anyone reads of the others is put back afterwards."""
        watched = [(live, saved) for live, saved in self._watched.values() if live.size]
        with wp.ScopedDevice(self.device):
            for live, saved in watched:
                wp.copy(saved, live)
            if constants:
                for name in _CONSTANTS:
                    self.per_world(name)
                if hasattr(self.warp_model, "stat") and expand_field(self.warp_model.stat, "meaninertia", self.worlds):
                    self.replay = None
                mjw.set_const(self.warp_model, self.warp_data)
            mjw.forward(self.warp_model, self.warp_data)
            for live, saved in watched:
                wp.launch(copy_worlds, self.worlds, [mask, False, saved, live])

    def flag_trouble(self, status: wp.array) -> None:
        data = self.warp_data
        if hasattr(data, "overflow"):
            bits = {flag.name: flag.value for flag in mjw.OverflowType}
            blown_up = bits.pop("BADQACC", 0)
            # An iteration limit is the model's own choice of accuracy, and loses no constraint.
            lost = sum(value for name, value in bits.items() if "ITERATIONS" not in name)
            wp.launch(_flag_bits, self.worlds, [data.overflow, lost, blown_up, status], device=self.device)
        else:
            counts = [data.nefc, data.njmax, data.nacon, data.naconmax, status]
            wp.launch(_flag_counts, self.worlds, counts, device=self.device)


def flatten(array: wp.array) -> wp.array:
    """A (worlds, n) float32 view of a contiguous array of scalars, vectors or matrices."""
    if getattr(array.dtype, "_wp_scalar_type_", array.dtype) != wp.float32:
        raise TypeError("only fields of real numbers can be shared")
    width = array.size // len(array) * getattr(array.dtype, "_length_", 1)
    view = wp.array(ptr=array.ptr or 0, dtype=wp.float32, shape=(len(array), width), device=array.device)
    view.owner_array = array
    return view


def expand_field(holder: Any, name: str, worlds: int) -> bool:
    """Give a model field a row for each world. True if its array had to be replaced."""
    field = getattr(holder, name)
    if len(field) == worlds and (field.is_contiguous or field.size == 0):
        return False
    rows = field.numpy()[np.arange(worlds) % len(field)]
    setattr(holder, name, wp.array(rows, dtype=field.dtype, shape=(worlds, *field.shape[1:]), device=field.device))
    return True


def _buffer_sizes(model: mujoco.MjModel, max_contacts: int | None) -> tuple[int, int]:
    """Contacts and constraint rows for one world, with a row for every DOF that could get friction."""
    colliding = (model.geom_contype | model.geom_conaffinity) != 0
    contacts = max_contacts or int(np.clip(4 * (colliding.sum() + model.npair), 8, 128))
    widest = max([3, *model.geom_condim[colliding], *model.pair_dim])
    limits = model.jnt_limited.sum() + 2 * model.ntendon
    return contacts, int(model.nv + limits + 6 * model.neq + contacts * 2 * (widest - 1))
