"""Today's code against trajectories stored from release a5b0654."""

import numpy as np
import pytest

from tests.golden import RUNS, STORED

# Of a value's size, or of 1 if it is smaller. Contacts magnify float32's rounding.
TOLERANCE = {"float64": 1e-9, "float32": 1e-3, "bool": 0}


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_repeats(name):
    found = RUNS[name]()
    with np.load(STORED / "0.1" / "golden.npz") as golden:
        assert {key for key in golden if key.startswith(f"{name}/")} == {f"{name}/{key}" for key in found}
        for key, values in found.items():
            expected = golden[f"{name}/{key}"]
            # An environment's float32 observations come from float64 physics.
            tolerance = 1e-6 if "env" in name and key != "qpos" else TOLERANCE[expected.dtype.name]
            scale = np.maximum(np.abs(expected), 1.0)
            np.testing.assert_allclose(values / scale, expected / scale, rtol=0, atol=tolerance, err_msg=key)
