"""Stepping a `Sim` through one episode, and recording chosen quantities in every world."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from servowarp.errors import ServowarpError
from servowarp.progress import Progress
from servowarp.settings import Positive
from servowarp.sim.sim import Sim

MAX_SAMPLES = 10_000_000
Seconds = Annotated[Positive, Field(le=600)]


@dataclass(frozen=True)
class Recording:
    """Arrays are (samples, worlds, ...), sampled after each control step. Troubled worlds are left out."""

    time: np.ndarray
    values: dict[str, np.ndarray]
    upright: np.ndarray
    """True until the world first falls."""
    fall_time: np.ndarray
    """(worlds,), NaN for a world that never fell."""
    sound: np.ndarray
    """For every world of the batch, whether it was kept."""
    trouble: dict[str, int]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    def counts(self) -> dict[str, Any]:
        return {"worlds": int(self.sound.sum()), **self.trouble}


def record(
    sim: Sim,
    duration: float,
    targets: Callable[[int], Any],
    readers: Mapping[str, Callable[[], np.ndarray]],
    progress: Progress,
    *,
    has_fallen: Callable[[], np.ndarray] | None = None,
    before_step: Callable[[int], None] = lambda step: None,
) -> Recording:
    """Step from the present state until `duration` is over, or no world is left standing."""
    steps = max(1, round(duration / sim.control_dt))
    if steps * sim.worlds > MAX_SAMPLES:
        raise ServowarpError(
            f"{sim.worlds} worlds for {steps} steps is past a probe's limit of {MAX_SAMPLES:,} samples; "
            "use fewer worlds or a shorter duration"
        )
    fall_time = np.where(has_fallen() if has_fallen else np.zeros(sim.worlds), 0.0, np.nan)
    trouble = {"diverged": np.zeros(sim.worlds, dtype=bool), "overflowed": np.zeros(sim.worlds, dtype=bool)}
    samples: dict[str, list[np.ndarray]] = {name: [] for name in readers}
    upright = []
    for step in range(steps):
        before_step(step)
        sim.step(targets(step))
        standing = np.isnan(fall_time)
        if sim.status.numpy().any():  # what happens to a world after its fall spoils nothing
            for kind, flags in trouble.items():
                flags |= getattr(sim.health(), kind) & standing
        with np.errstate(all="ignore"):  # a diverged world is NaN, and is dropped below
            if has_fallen:
                fall_time[standing & has_fallen()] = (step + 1) * sim.control_dt
            for name, read in readers.items():
                samples[name].append(np.array(read()))
        upright.append(np.isnan(fall_time))
        if step % 10 == 0:
            progress("", step / steps)
        if not upright[-1].any():
            break
    sound = ~(trouble["diverged"] | trouble["overflowed"])
    return Recording(
        time=np.arange(1, len(upright) + 1) * sim.control_dt,
        values={name: np.stack(rows)[:, sound] for name, rows in samples.items()},
        upright=np.stack(upright)[:, sound],
        fall_time=fall_time[sound],
        sound=sound,
        trouble={kind: int(flags.sum()) for kind, flags in trouble.items()},
    )
