"""Worlds whose results cannot be trusted."""

import logging
from dataclasses import dataclass

import numpy as np
import warp as wp

from servowarp.actuators.drive import Drive
from servowarp.runtime.kernels import Ints1D, Reals, kernel, non_negative

DIVERGED, OVERFLOWED, BAD_TARGET = 1, 2, 4
_HUGE = 1e10  # MuJoCo's own bound on a sane state


@dataclass(frozen=True)
class Health:
    """One boolean per world; each stays set until that world is reset."""

    diverged: np.ndarray
    """Its state became NaN or huge. The mujoco engine has then put it back in the default pose."""
    overflowed: np.ndarray
    """Contacts or constraints were dropped for lack of room."""
    bad_target: np.ndarray
    """A NaN or infinite target came in an array that is not checked on the host, and the previous one was kept."""

    @classmethod
    def from_status(cls, status: np.ndarray) -> "Health":
        return cls(*((status & bit) != 0 for bit in (DIVERGED, OVERFLOWED, BAD_TARGET)))

    @property
    def ok(self) -> np.ndarray:
        return ~(self.diverged | self.overflowed | self.bad_target)

    def __str__(self) -> str:
        counts = (
            (self.diverged.sum(), "diverged (try a smaller timestep)"),
            (self.overflowed.sum(), "ran out of room for contacts (raise max_contacts, or the XML's memory)"),
            (self.bad_target.sum(), "got a NaN target"),
        )
        return "; ".join(f"{n} of {len(self.ok)} worlds {what}" for n, what in counts if n) or "all worlds are sound"


def target_health(drive: Drive) -> Health:
    """Where the physics is another's to watch: only `bad_target` is ever set."""
    has_begun = drive.random.counters.step.numpy() > 0
    return Health.from_status(BAD_TARGET * (has_begun & drive.pipeline.bad_targets.numpy().any(axis=1)))


class HealthWatch:
    """Calling it logs the first troubled world. On a GPU it does nothing, since a look would stall."""

    def __init__(self, status: wp.array) -> None:
        self._status, self._is_on = status.numpy(), status.device.is_cpu  # live, on a CPU

    def __call__(self) -> None:
        if self._is_on and np.count_nonzero(self._status):
            self._is_on = False
            said = "%s. See Sim.health(); this is said only once."
            logging.getLogger("servowarp").warning(said, Health.from_status(self._status))


class TargetWatch:
    """Calling it logs the first bad target. On a GPU it does nothing, since a look would stall."""

    def __init__(self, drive: Drive) -> None:
        self._drive, self._is_on = drive, drive.host.device.is_cpu
        self._flags = drive.pipeline.bad_targets.numpy()  # live, on a CPU

    def __call__(self) -> None:
        if self._is_on and np.count_nonzero(self._flags):
            self._is_on = False
            said = "%s, and held the last one. See health(); this is said only once."
            logging.getLogger("servowarp").warning(said, target_health(self._drive))


@kernel
def flag_bad_state(first_world: int, qpos: Reals, qvel: Reals, status: Ints1D) -> None:
    world = non_negative(first_world + wp.tid())
    size = qpos.dtype(0.0)
    for i in range(qpos.shape[1]):
        size += wp.abs(qpos[world, i])
    for i in range(qvel.shape[1]):
        size += wp.abs(qvel[world, i])
    if not (size < qpos.dtype(_HUGE)):
        status[world] = status[world] | DIVERGED


@kernel
def accept_targets(first_world: int, given: Reals, targets: Reals, status: Ints1D) -> None:
    world = non_negative(first_world + wp.tid())
    for joint in range(targets.shape[1]):
        if wp.isfinite(given[world, joint]):
            targets[world, joint] = given[world, joint]
        else:
            status[world] = status[world] | BAD_TARGET
