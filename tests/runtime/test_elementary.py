"""The arithmetic functions, against NumPy's."""

import numpy as np
import pytest
import warp as wp

from servowarp.runtime.elementary import exp2, log2, sine, stretched_exponential
from servowarp.runtime.kernels import Floats1D, Real, Reals1D, kernel

TOLERANCES = [(wp.float32, 4e-7), (wp.float64, 1e-13)]


@kernel
def evaluate(x: Reals1D, power: Real, exponential: Reals1D, logarithm: Reals1D, stretched: Reals1D) -> None:
    i = wp.tid()
    exponential[i] = exp2(x[i])
    logarithm[i] = log2(x[i])
    stretched[i] = stretched_exponential(x[i], power)


def run(values, real, power=1.0):
    """The values as `real` holds them, then the three functions of them."""
    x = wp.array(values, dtype=real)
    outputs = [wp.zeros_like(x) for _ in range(3)]
    wp.launch(evaluate, len(x), [x, real(power), *outputs])
    return [array.numpy().astype(float) for array in (x, *outputs)]


@pytest.mark.parametrize(("real", "tolerance"), TOLERANCES)
def test_exp2_over_its_whole_range(real, tolerance):
    x, found, _, _ = run(np.r_[np.linspace(-126, 126, 1009), np.random.default_rng(0).uniform(-2, 2, 20_000)], real)
    np.testing.assert_allclose(found, np.exp2(x), rtol=tolerance)


@pytest.mark.parametrize(("real", "tolerance"), TOLERANCES)
def test_log2_from_tiny_to_huge_and_close_to_one(real, tolerance):
    powers = np.r_[np.linspace(-125, 125, 1001), np.random.default_rng(0).uniform(-1, 1, 20_000) ** 3]
    x, _, found, _ = run(np.exp2(powers), real)
    np.testing.assert_allclose(found, np.log2(x), rtol=tolerance)


@pytest.mark.parametrize("power", [0.05, 0.5, 1.0, 8.7, 60.0])
@pytest.mark.parametrize(("real", "tolerance"), TOLERANCES)
def test_the_stretched_exponential_from_rest_to_any_speed(real, tolerance, power):
    x, _, _, found = run(np.r_[0.0, np.geomspace(1e-36, 1e36, 2000), np.linspace(0.5, 2, 2000)], real, power)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, np.exp(-(x**power)), rtol=0, atol=tolerance)
    assert found[0] == 1


@kernel
def take_sines(x: Floats1D, out: Floats1D) -> None:
    out[wp.tid()] = sine(x[wp.tid()])


def test_the_sine_over_two_turns_each_way():
    x = wp.array(np.linspace(-4 * np.pi, 4 * np.pi, 20_001), dtype=wp.float32)
    found = wp.zeros_like(x)
    wp.launch(take_sines, len(x), [x, found])
    np.testing.assert_allclose(found.numpy(), np.sin(x.numpy().astype(float)), rtol=0, atol=2e-6)
