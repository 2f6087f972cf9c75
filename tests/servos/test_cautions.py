"""What is said about a servo that is used beyond what was measured."""

import pytest

import servowarp as sw
from servowarp.servos.cautions import cautions
from tests.robots import pendulum


@pytest.mark.parametrize("name", sw.bundled_servos())
def test_a_bundled_servos_usual_voltage_is_not_doubted(name):
    servo = sw.load_servo(name)
    assert not [each for each in cautions(servo, servo.firmware.voltage, servo.firmware.voltage) if "runs at" in each]


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("xl330", 6.5, 8.2), ("xl330", 3.7, 5), ("sts3215", 5, 8.4), ("sts3215_12v", 9, 12.6), ("mx64_p2", 11.1, 12)],
)
def test_a_supply_that_is_rated_or_near_the_measured_one_is_quiet(name, low, high):
    assert cautions(sw.load_servo(name), low, high) == []


@pytest.mark.parametrize(
    ("name", "low", "high", "words"),
    [
        ("sts3215", 12, 12, "rated for 4 to 7.4 V. If yours is the 12 V servo, use sts3215_12v"),
        ("sts3215_7v4", 11.1, 12.6, "use sts3215_12v"),
        ("sts3215_12v", 7.4, 7.4, "use sts3215_7v4"),
        ("sts3215", 24, 24, "Check the voltage"),
        ("xl330", 7, 9.5, "runs at 7 to 9.5 V here, but its usual supply is 7.5 V"),
        ("mx64", 7, 15, "rated for 10 to 14.8 V"),
        ("erob80_50", 24, 24, "usual supply is 48 V. Check"),
    ],
)
def test_a_supply_far_from_the_rated_one_is_pointed_out(name, low, high, words):
    (sentence,) = cautions(sw.load_servo(name), low, high)
    assert words in sentence


def test_a_gain_is_doubted_only_while_its_scale_is_the_tables():
    servo = sw.load_servo("xl330")
    d, i = cautions(servo.configured(registers={"kd": 600, "ki": 10}), 5, 5)
    assert "D gain" in d and "I gain" in i and "taken to be 1 ms" in d
    assert cautions(servo.configured(registers={"kd": 600}, parameters={"derivative_time": 0.006}), 5, 5) == []
    assert cautions(servo.configured(registers={"kd": 600}).configured(registers={"kd": 0}), 5, 5) == []


def test_an_estimate_is_said_and_has_its_own_voltage_not_its_familys():
    servo = sw.estimate_servo("big", family="sts3215", stall_torque=4.9, no_load_speed=7.9, voltage=12)
    (sentence,) = cautions(servo, 12, 12)
    assert "big is an estimate" in sentence
    assert "usual supply is 12 V. Check" in cautions(servo, 7.4, 7.4)[1]


@pytest.mark.parametrize("kind", [sw.Bam, sw.MatchedPD])
def test_building_an_actuator_logs_each_once(tmp_path, caplog, kind):
    config = sw.SimConfig(robot=pendulum(tmp_path), actuator=kind(servo="sts3215"), battery=sw.Battery(voltage=12))
    sw.Sim(config), sw.Sim(config)
    assert caplog.text.count("use sts3215_12v") == 1


def test_microducks_recipe_is_quiet(caplog):
    sw.Sim(sw.SimConfig(actuator="bam"))
    assert not [record for record in caplog.records if record.name == "servowarp.cautions"]
