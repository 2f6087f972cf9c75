"""The metrics of a step response and of a frequency response, for one world each."""

import numpy as np

SETTLING_BAND = 0.02
_ONSET = 0.01
_HALF_POWER = 0.5**0.5
STEP_METRICS = ("rise_time_s", "settling_time_s", "overshoot", "steady_error_rad", "latency_s")


def step_metrics(time: np.ndarray, position: np.ndarray, target: float, size: float) -> dict[str, float]:
    """`position[0]` is where the joint was at time 0, when its target moved by `size` to `target`.

    A metric is NaN where the joint did not move, or had not settled by the last tenth of the record.
    """
    tail = max(1, len(time) // 10)
    final = position[-tail:].mean()
    metrics = dict.fromkeys(STEP_METRICS, np.nan) | {"steady_error_rad": abs(target - final)}
    if (final - position[0]) / size < _ONSET:
        return metrics
    share = (position - position[0]) / (final - position[0])
    outside = np.abs(share - 1) - SETTLING_BAND
    last = np.flatnonzero(outside > 0)[-1]
    if last < len(time) - tail:
        metrics["settling_time_s"] = _first_crossing(time[last:], -outside[last:], 0.0)
    return metrics | {
        "rise_time_s": _first_crossing(time, share, 0.9) - _first_crossing(time, share, 0.1),
        "overshoot": max(0.0, share.max() - 1),
        "latency_s": _first_crossing(time, (position - position[0]) / size, _ONSET),
    }


def _first_crossing(x: np.ndarray, y: np.ndarray, level: float) -> float:
    """Where y first rises to `level`, interpolated; NaN if it starts there or never does."""
    after = int(np.argmax(y >= level))
    return float(np.interp(level, y[after - 1 : after + 1], x[after - 1 : after + 1])) if after else np.nan


def sine_response(time: np.ndarray, positions: np.ndarray, frequency: float, amplitude: float) -> np.ndarray:
    """Each world's complex gain from a target `amplitude sin(2π f t)` to (samples, worlds) positions."""
    angle = 2 * np.pi * frequency * time
    basis = np.stack([np.sin(angle), np.cos(angle), np.ones_like(angle)], axis=1)
    in_phase, quadrature, _ = np.linalg.pinv(basis) @ positions
    return (in_phase + 1j * quadrature) / amplitude


def bandwidth(frequencies: np.ndarray, gains: np.ndarray) -> float:
    """Hz at which the gain first falls to -3 dB; NaN if that lies outside the sweep."""
    return float(np.exp(_first_crossing(np.log(frequencies), -np.log(np.maximum(gains, 1e-12)), -np.log(_HALF_POWER))))
