"""Score a contact gate against the truth, by what rewards and observations derive from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from servowarp import statistics


@dataclass(frozen=True)
class Footfalls:
    """(samples, worlds, feet) arrays, as a task would derive them from one gate."""

    down: np.ndarray
    landed: np.ndarray
    air_time: np.ndarray
    """s since lift-off; 0 in contact."""
    last_swing: np.ndarray
    """s that the last finished swing took."""
    last_peak: np.ndarray
    """m that the sole rose in it."""
    slip: np.ndarray
    """m/s along the floor, while down."""

    @classmethod
    def derive(cls, down: np.ndarray, height: np.ndarray, speed: np.ndarray, dt: float) -> "Footfalls":
        landed = np.zeros_like(down)
        landed[1:] = down[1:] & ~down[:-1]
        air_steps, last_steps = np.zeros((2, *down.shape), dtype=np.int32)
        last_peak, peak = np.zeros(down.shape), np.zeros(down.shape[1:])
        for now in range(len(down)):
            before = max(now - 1, 0)
            last_steps[now] = np.where(landed[now], air_steps[before], last_steps[before])
            last_peak[now] = np.where(landed[now], peak, last_peak[before])
            air_steps[now] = np.where(down[now], 0, air_steps[before] + 1)
            peak = np.where(down[now], 0.0, np.maximum(peak, height[now]))
        return cls(down, landed, air_steps * dt, last_steps * dt, last_peak, speed * down)


def score(gate: Footfalls, truth: Footfalls, counted: np.ndarray) -> dict[str, Any]:
    """`counted` is (samples, worlds). Errors are mean absolute differences from the truth, sample by sample."""
    everywhere = np.broadcast_to(counted[..., None], gate.down.shape)
    landings = everywhere & gate.landed

    def average(name: str, values: np.ndarray, where: np.ndarray, most: float = np.inf) -> dict[str, Any]:
        return statistics.ratio(name, np.where(where, values, 0).sum(axis=(0, 2)), where.sum(axis=(0, 2)), (0, most))

    return {
        **average("contact_rate", gate.down, everywhere, most=1),
        **average("agreement", gate.down == truth.down, everywhere, most=1),
        **average("air_time_s", gate.last_swing, landings),
        **average("swing_height_m", gate.last_peak, landings),
        **average("slip_mps", gate.slip, everywhere),
        **average("air_time_error_s", np.abs(gate.air_time - truth.air_time), everywhere),
        **average("swing_height_error_m", np.abs(gate.last_peak - truth.last_peak), everywhere),
        **average("slip_error_mps", np.abs(gate.slip - truth.slip), everywhere),
        **statistics.mean("touchdowns_per_foot", landings.sum(axis=0).mean(axis=1)),
        "fewest_touchdowns": landings.sum(axis=0).min() if landings.size else None,
    }
