"""The law against better-actuator-models 1.0.2, through the values in reference.json."""

import json
from pathlib import Path

import numpy as np
import pytest
import warp as wp

import servowarp as sw
from servowarp.law.step import Servos, drive_motor, dry_friction, limit_rate, pack_servos, stribeck
from servowarp.runtime.kernels import Real, Reals, kernel

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())
EVERY_MODEL = [(name, model) for name, models in sw.bundled_servos().items() for model in models]
INPUTS = ("kp", "supply", "target", "previous_target", "velocity", "enabled", "motor", "external")


@kernel
def evaluate(servos: Servos, dt: Real, simd: bool, inputs: Reals, out: Reals) -> None:
    i = wp.tid()
    servo = servos[0]
    error = limit_rate(servo, inputs[3, i], inputs[2, i], dt)
    on = inputs[5, i] > type(dt)(0.0)
    torque, duty, current, _saturated = drive_motor(servo, inputs[0, i], error, inputs[4, i], inputs[1, i], on)
    out[i, 0] = torque
    out[i, 1] = dry_friction(servo, inputs[6, i], inputs[7, i], stribeck(servo, inputs[4, i], simd))
    out[i, 2] = servo.friction_viscous
    out[i, 3] = duty
    out[i, 4] = current


def run(name, model, real, simd=True):
    case = REFERENCE[name]
    inputs = wp.array([case["inputs"][key] for key in INPUTS], dtype=real)
    out = wp.full((inputs.shape[1], 5), np.nan, dtype=real)
    servos = pack_servos([sw.load_servo(name, model).coefficients()], real, inputs.device)
    wp.launch(evaluate, inputs.shape[1], [servos, real(case["dt"]), simd, inputs, out])
    return out.numpy()


@pytest.mark.parametrize("simd", [True, False])
@pytest.mark.parametrize(("name", "model"), EVERY_MODEL)
def test_torque_and_friction_match_bam(name, model, simd):
    expected = np.array(REFERENCE[name]["torque_budget_viscous"][model])
    np.testing.assert_allclose(run(name, model, wp.float64, simd)[:, :3], expected, rtol=0, atol=1e-9)
    np.testing.assert_allclose(run(name, model, wp.float32, simd)[:, :3], expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", sw.bundled_servos())
def test_electrical_power_is_heat_plus_work(name):
    torque, _, _, duty, current = run(name, "m1", wp.float64).T
    inputs = {key: np.array(values) for key, values in REFERENCE[name]["inputs"].items()}
    heat = sw.load_servo(name, "m1").R * current**2
    np.testing.assert_allclose(inputs["supply"] * duty * current, heat + torque * inputs["velocity"], atol=1e-9)
    assert np.abs(duty).max() <= 1 + 1e-12


def test_the_recipes_stiffness_is_the_published_one():
    assert sw.load_servo("xl330").stiffness(kp=200, voltage=7.4) == pytest.approx(0.55, abs=0.005)
