import numpy as np
import pytest
from scipy import stats

from servowarp import statistics


def test_a_mean_has_students_interval_and_leaves_nan_out():
    values = np.random.default_rng(0).normal(size=9)
    metrics = statistics.mean("x", [*values, np.nan])
    assert metrics["x"] == pytest.approx(values.mean())
    assert tuple(metrics["x_ci"]) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert statistics.mean("x", [np.nan]) == {"x": None, "x_ci": None}


@pytest.mark.parametrize("count", [0, 5, 64])
def test_a_fraction_has_wilsons_interval(count):
    """Its ends are the two shares from which the measured one is 1.96 standard errors away."""
    spread = stats.norm.ppf(0.975) ** 2 / 64
    ends = sorted(np.roots([1 + spread, -2 * count / 64 - spread, (count / 64) ** 2]))
    assert statistics.fraction("x", np.arange(64) < count)["x_ci"] == pytest.approx(ends)


def test_a_pooled_rates_interval_covers_the_truth_when_samples_cluster_by_world():
    random, covered = np.random.default_rng(1), 0
    for _ in range(400):
        counts = random.integers(20, 400, 40)
        low, high = statistics.ratio("x", random.binomial(counts, random.beta(3, 3, 40)), counts)["x_ci"]
        covered += low < 0.5 < high
    assert 0.91 < covered / 400 < 0.98
