from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from servowarp.errors import ServowarpError
from servowarp.logs import Log, Pendulum, read_logs, write_log

JOINTS = ("hip", "left_hip", "Knee 2")
LABELS = st.sampled_from(["sin_sin", "lift, then drop", 'the "slow" one', "größe 2", "12"])


@st.composite
def synthetic_logs(draw, joints):
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    time = np.append(0, np.cumsum(random.uniform(0.004, 0.02, 79)))
    phase = time[:, None] * random.uniform(1, 4, len(joints))
    position = np.sin(phase) + random.normal(0, 0.002, phase.shape)
    position[draw(st.lists(st.integers(1, 79), max_size=10)), -1] = np.nan
    return Log(
        name="log",
        joints=joints,
        time=time,
        target=np.sin(phase + 0.1),
        position=position,
        enabled=phase < draw(st.floats(0, 4)),
        voltage=draw(st.sampled_from([None, random.uniform(7.2, 7.4, phase.shape)])),
        current=draw(st.sampled_from([None, random.normal(0, 0.3, phase.shape)])),
        between_targets=draw(st.sampled_from(["hold", "interpolate"])),
        kp=draw(st.sampled_from([8, 1.125, 1600])),
        velocity_gain=draw(st.sampled_from([None, 0, 2.5])),
        supply=7.4,
        episode=draw(st.integers(0, 50)),
        trajectory=draw(LABELS),
        servo=draw(st.none() | LABELS),
        synthetic=draw(st.booleans()),
    )


def assert_round_trip(log, path, joints=None):
    write_log(log, path)
    (again,), _ = read_logs([path], joints=joints)
    for name in {field.name for field in fields(Log)} - {"name", "scales", "masked", "remarks"}:
        np.testing.assert_equal(getattr(again, name), getattr(log, name), err_msg=name)


@given(synthetic_logs(("arm",)), st.sampled_from(["log.csv", "log.json"]))
def test_a_bench_log_is_read_as_it_was_written(tmp_path_factory, log, name):
    assert_round_trip(replace(log, pendulum=Pendulum(1.125, 0.15, 0.02)), tmp_path_factory.getbasetemp() / name)


@given(synthetic_logs(JOINTS))
def test_a_robots_log_is_read_as_it_was_written(tmp_path_factory, log):
    assert_round_trip(log, tmp_path_factory.getbasetemp() / "robot.csv", JOINTS)


@pytest.mark.parametrize(("name", "message"), [("log.json", "only bench logs"), ("log.xlsx", "written as .csv")])
def test_a_format_that_cannot_hold_the_log_is_refused(tmp_path, name, message):
    zeros = np.zeros((2, 1))
    log = Log(name="log", joints=("hip",), time=np.arange(2.0), target=zeros, position=zeros, enabled=zeros == 0)
    with pytest.raises(ServowarpError, match=message):
        write_log(log, tmp_path / name)
