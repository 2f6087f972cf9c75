"""A battery that runs down and cuts off."""

import logging

import mujoco
import mujoco_warp as mjw
import numpy as np
import pytest
import warp as wp

import servowarp as sw
from servowarp.runtime.graphs import can_capture
from tests.law.servos import BASE, DT, FRICTIONLESS, KT, MAX_PWM, SERVO, R, rig, run, stalled
from tests.robots import ENGINES, chain, make, pendulum, trajectory

CURVE = [(0, 6.0), (0.2, 7.2), (1, 8.4)]  # made up


def test_a_stalled_servo_and_the_idle_current_take_their_amp_hours(tmp_path):
    sim = stalled(tmp_path, battery=sw.Battery(voltage=7, capacity=0.01, charge=0.8, idle_current=0.4))
    assert sim.condition().charge == 0.8
    run(sim, [1.0] * 401, "q")  # a step's current is counted as the next begins
    assert sim.condition().charge == pytest.approx(0.8 - (0.4 + MAX_PWM**2 * 7 / R) * 2 / 3600 / 0.01, rel=1e-9)


def test_float32_does_not_round_a_small_current_away(tmp_path):
    sim = stalled(tmp_path, engine="mjwarp", battery=sw.Battery(voltage=7, capacity=5, idle_current=0.02))
    run(sim, [0.0] * 21, "q")
    assert 1 - sim.condition().charge == pytest.approx(0.02 * 20 * DT / 3600 / 5, rel=1e-5)


def test_the_energy_under_the_curve_goes_to_heat_motion_and_the_rest_of_the_robot(tmp_path):
    battery = sw.Battery(curve=CURVE, capacity=5e-4, resistance=0.3, idle_current=0.1)
    sim = rig(tmp_path, mass=300, battery=battery, **FRICTIONLESS)
    speed, current, duty, volts = run(sim, [99.0] * 130, "v", "current", "duty", "voltage")[:, :-1]
    heat = DT * np.sum(R * current**2 + 0.3 * (0.1 + duty * current) ** 2)
    spent = heat + 0.5 * (BASE.armature + 3) * speed[-1] ** 2 + DT * np.sum(0.1 * volts)
    shares = np.linspace(sim.condition().charge[0], 1, 10_001)
    assert 0 < shares[0] < 0.2
    stored = 5e-4 * 3600 * np.interp(shares, *np.transpose(CURVE)).mean() * (1 - shares[0])
    assert spent == pytest.approx(stored, rel=5e-3)  # the sag is a step late


def test_the_supply_follows_the_curve_less_the_sag_until_it_is_empty(tmp_path):
    battery = sw.Battery(curve=CURVE[::-1], capacity=1 / 3600, idle_current=2, resistance=0.1)
    sim = stalled(tmp_path, battery=battery)
    volts = run(sim, [0.0] * 100, "voltage")
    expected = np.interp(1 - 2 * DT * np.arange(100), *np.transpose(CURVE)) - 0.2 * (np.arange(100) > 0)
    np.testing.assert_allclose(volts, expected, atol=1e-9)
    assert not sim.condition().cut_off
    assert run(sim, [1.0] * 3, "torque")[-1] == 0 and sim.condition().cut_off and sim.condition().charge == 0


def test_a_servo_that_is_driven_backwards_does_not_charge_it(tmp_path):
    sim = stalled(tmp_path, battery=sw.Battery(voltage=6, capacity=0.001, charge=0.5))
    sim.reset(qvel=[8.0])
    duty, current = run(sim, [99.0] * 20, "duty", "current")
    assert (duty * current < 0).all() and sim.condition().charge == 0.5


@pytest.mark.parametrize("sag", [{"resistance": (0.1, 0.5)}, {"drop_gain": (0.1, 0.5), "min_voltage": 6.5}])
def test_a_capacity_alone_leaves_the_sag_and_the_draws_as_they_are(tmp_path, sag):
    steady = sw.Battery(voltage=(7, 8), **sag)
    sims = [
        make(chain(tmp_path), sw.Bam(servo=SERVO), battery=b, worlds=3) for b in (steady, steady.replace(capacity=9))
    ]
    np.testing.assert_allclose(*(trajectory(sim, 20) for sim in sims), atol=1e-12)
    assert sims[0].drive.discharge is None


@pytest.mark.parametrize("engine", ENGINES)
def test_a_sag_past_the_cut_off_ends_torque_until_the_reset(tmp_path, engine, caplog):
    sagged = 7 - 0.5 * MAX_PWM**2 * 7 / R
    sim = stalled(
        tmp_path, engine=engine, worlds=3, battery=sw.Battery(voltage=7, resistance=0.5, cutoff_voltage=sagged + 0.01)
    )
    with caplog.at_level(logging.WARNING, "servowarp"):
        torque, volts = run(sim, [[1.0, 1.0, 0.1]] * 4, "torque", "voltage")
    assert torque[0, 0] == pytest.approx(7 * MAX_PWM * KT / R) and not torque[1:, :2].any() and torque[:, 2].all()
    assert volts[1, 0] == pytest.approx(sagged) and volts[-1, 0] == 7
    assert caplog.text.count("the battery has cut off") == sim.device.is_cpu
    sim.set_torque(True)
    sim.reset([0])
    assert sim.condition().cut_off.tolist() == [False, True, False] and np.isnan(sim.condition().charge).all()
    assert (run(sim, [0.1], "torque")[0] > 0).tolist() == [True, False, True]


def test_a_cut_off_takes_every_servo_on_the_battery_and_no_pd(tmp_path):
    groups = [sw.Bam(servo=SERVO, joints="shoulder"), sw.PD(joints="elbow"), sw.Bam(servo=BASE, joints="wrist")]
    sim = make(chain(tmp_path), groups, battery=sw.Battery(voltage=7, capacity=1e-5))
    trajectory(sim, 25, 0.8)
    assert sim.condition().cut_off and (sim.readouts.duty.numpy() == 0).all()
    assert sim.drive.enabled.numpy().tolist() == [[False, True, False]] and sim.readouts.torque.numpy()[0, 1] != 0


def test_the_starting_charge_is_drawn_each_episode_and_bounds_the_voltage(tmp_path):
    battery = sw.Battery(curve=CURVE, capacity=(1, 2), charge=(0.1, 0.6))
    span = battery.open_circuit(12.0)
    assert (span.low, span.high) == pytest.approx((6.6, 7.8))
    sim = stalled(tmp_path, battery=battery, worlds=32)
    first = sim.condition().charge
    assert 0.1 <= first.min() < 0.2 and 0.5 < first.max() <= 0.6
    np.testing.assert_allclose(run(sim, [0.0], "voltage")[0], np.interp(first, *np.transpose(CURVE)))
    sim.reset([3])
    assert np.flatnonzero(sim.condition().charge != first).tolist() == [3]


def test_a_captured_loop_of_the_users_runs_it_down_and_recharges_it(tmp_path):
    if not can_capture(wp.get_device()):
        pytest.skip("this Warp captures on a GPU only")
    spec = mujoco.MjSpec.from_file(pendulum(tmp_path))
    plan = sw.prepare(spec, sw.Bam(servo=SERVO), sw.Battery(curve=CURVE, capacity=1 / 3600, idle_current=16))
    model = spec.compile()
    servos = sw.attach_warp(plan, model, mjw.put_model(model), mjw.make_data(model, nworld=2))
    first = wp.array([True, False], dtype=wp.bool)
    servos.step()
    with wp.ScopedCapture() as step:
        servos.step()
    with wp.ScopedCapture() as reset:
        servos.reset(first)
    for _ in range(5):
        wp.capture_launch(step.graph)
    np.testing.assert_allclose(servos.condition().charge, 1 - 5 * 16 * DT, rtol=1e-6)
    for graph in [step.graph] * 8 + [reset.graph]:
        wp.capture_launch(graph)
    assert servos.condition().cut_off.tolist() == [False, True] and servos.condition().charge.tolist() == [1, 0]


def test_it_survives_a_config_file(tmp_path):
    (tmp_path / "sim.toml").write_text(
        "[battery]\ncapacity = 2\ncharge = [0.5, 1]\ncurve = [[1, 8.4], [0.2, 7.2], [0, 6]]\ncutoff_voltage = 6.2\n"
    )
    battery = sw.SimConfig.load(tmp_path / "sim.toml").battery
    assert battery == sw.Battery(capacity=2, charge=(0.5, 1), curve=CURVE, cutoff_voltage=6.2)
    assert sw.Battery(**battery.model_dump(mode="json")) == battery


def test_held_at_a_voltage_it_keeps_only_its_sag():
    battery = sw.Battery(curve=CURVE, capacity=2, idle_current=1, resistance=0.2, min_voltage=5.5, cutoff_voltage=6)
    assert battery.held_at(5) == sw.Battery(voltage=5, resistance=0.2, min_voltage=5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"curve": CURVE, "capacity": 1, "voltage": 7}, "give only one"),
        ({"curve": CURVE}, "curve belongs to .* give its capacity"),
        ({"voltage": 7, "charge": 0.5}, "give its capacity"),
        ({"voltage": 7, "idle_current": 0.5}, "give its capacity"),
        ({"capacity": 1}, "give `voltage` or `curve`"),
        ({"cutoff_voltage": 5}, "give `voltage` or `curve`"),
        ({"voltage": 7, "capacity": 1, "charge": 80}, "from 0 to 1"),
        ({"voltage": 7, "capacity": 0}, "above 0"),
        ({"voltage": 7, "capacity": 1, "charge": {"low": 0, "high": 1, "per": "step"}}, "not per step"),
        ({"voltage": 7, "capacity": {"low": 1, "high": 2, "independent": True}}, "one battery"),
        ({"capacity": 1, "curve": [(0, 6), (100, 8)]}, r"from 0 \(empty\) to 1"),
        ({"capacity": 1, "curve": []}, r"from 0 \(empty\) to 1"),
        ({"capacity": 1, "curve": [(0, 8), (1, 6)]}, "charge that is left"),
        ({"capacity": 1, "curve": [(0, 6), (0, 7), (1, 8)]}, "twice"),
        ({"capacity": 1, "curve": [(0, 6000), (1, 8400)]}, "in volts"),
        ({"capacity": 1, "curve": CURVE, "min_voltage": 6.5}, "above the lowest voltage"),
        ({"voltage": 7, "min_voltage": 6, "cutoff_voltage": 6}, "never cut off"),
        ({"capacity": 1, "curve": CURVE, "charge": 0.2, "cutoff_voltage": 7.3}, "at once"),
    ],
)
def test_contradictions_are_refused(settings, message):
    with pytest.raises(sw.ServowarpError, match=message):
        sw.Battery(**settings)


@pytest.mark.parametrize("capacity", [None, 9])
@pytest.mark.parametrize("stiffness", [0.1, 1.06, 30])
def test_a_steep_sag_settles_where_supply_and_load_agree(tmp_path, stiffness, capacity):
    """A stalled servo's torque is proportional to the supply, so V = 7.4 - stiffness V."""
    drop_gain = stiffness * R / (KT * MAX_PWM)
    sim = stalled(tmp_path, battery=sw.Battery(voltage=7.4, drop_gain=drop_gain, capacity=capacity))
    np.testing.assert_allclose(run(sim, [99.0] * 40, "voltage")[-5:], 7.4 / (1 + stiffness), rtol=1e-3)
