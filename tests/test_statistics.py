import numpy as np
import pytest
from scipy import stats

from servowarp import statistics


def test_a_mean_has_students_interval_and_leaves_nan_out():
    values = np.random.default_rng(0).normal(size=9)
    figures = statistics.mean("x", [*values, np.nan])
    assert figures["x"] == pytest.approx(values.mean())
    assert tuple(figures["x_ci"]) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert statistics.mean("x", [np.nan]) == {"x": None, "x_ci": None}


@pytest.mark.parametrize("count", [0, 5, 64])
def test_a_fraction_has_wilsons_interval(count):
    expected = stats.binomtest(count, 64).proportion_ci(method="wilson")
    assert statistics.fraction("x", np.arange(64) < count)["x_ci"] == pytest.approx(list(expected))


def test_a_pooled_rates_interval_covers_the_truth_when_samples_cluster_by_world():
    random, covered = np.random.default_rng(1), 0
    for _ in range(400):
        counts = random.integers(20, 400, 40)
        low, high = statistics.ratio("x", random.binomial(counts, random.beta(3, 3, 40)), counts)["x_ci"]
        covered += low < 0.5 < high
    assert 0.91 < covered / 400 < 0.98
