"""95% confidence intervals. Worlds are independent and samples within one are not, so the world is the unit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_CONFIDENCE = 0.95


def mean(name: str, values: ArrayLike) -> dict[str, Any]:
    """`name` and `name_ci`: the mean of one value per world, with Student's interval. NaN is left out."""
    values = np.asarray(values, dtype=float)
    return ratio(name, np.nan_to_num(values), np.isfinite(values))


def ratio(
    name: str, totals: ArrayLike, counts: ArrayLike, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> dict[str, Any]:
    """The pooled `sum(totals) / sum(counts)` over worlds, with the delta method's interval."""
    totals, counts = np.asarray(totals, dtype=float), np.asarray(counts, dtype=float)
    totals, counts = totals[counts > 0], counts[counts > 0]
    if len(counts) == 0:
        return {name: None, f"{name}_ci": None}
    pooled = totals.sum() / counts.sum()
    if len(counts) == 1:
        return {name: pooled, f"{name}_ci": None}
    error = (totals - pooled * counts).std(ddof=1) / (counts.mean() * np.sqrt(len(counts)))
    interval = pooled + error * np.array(stats.t.interval(_CONFIDENCE, len(counts) - 1))
    return {name: pooled, f"{name}_ci": np.clip(interval, *bounds)}


def fraction(name: str, happened: ArrayLike) -> dict[str, Any]:
    """The share of worlds, with Wilson's interval, which keeps a width at 0 and 1."""
    happened = np.asarray(happened, dtype=bool)
    if happened.size == 0:
        return {name: None, f"{name}_ci": None}
    interval = stats.binomtest(int(happened.sum()), happened.size).proportion_ci(_CONFIDENCE, method="wilson")
    return {name: happened.mean(), f"{name}_ci": list(interval)}


def band(values: np.ndarray) -> dict[str, np.ndarray]:
    """Over time, for plots: the 10th, 50th and 90th percentile of (samples, worlds), NaN left out."""
    quantiles = np.full((3, len(values)), np.nan)
    known = np.isfinite(values).any(axis=1)
    if known.any():
        quantiles[:, known] = np.nanpercentile(values[known], [10, 50, 90], axis=1)
    return dict(zip(("low", "median", "high"), quantiles.round(6), strict=True))
