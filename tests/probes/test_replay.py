import numpy as np
import pytest

import servowarp as sw
from servowarp import probes
from servowarp.logs.replay_log import Reading, read_robot_log
from tests.robots import chain, make, pendulum, wiggle, write

JOINTS = ["hip", "hip_yaw"]
TIME = np.arange(40) * 0.02
TARGET, POSITION = (np.stack([np.sin(3 * TIME + lag), 0.5 * np.cos(2 * TIME + lag)], axis=1) for lag in (0.1, 0))


def table(header, *columns, delimiter=","):
    rows = (delimiter.join(f"{value:.9g}" for value in row) for row in np.column_stack(columns))
    return "\n".join([header, *rows]) + "\n"


def record(folder, sim, steps=60):
    rows = []
    for step in range(steps):
        rows.append([step * sim.control_dt, *wiggle(sim, step), *sim.joint_positions()[0]])
        sim.step(wiggle(sim, step))
    names = [f"{joint}_{role}_rad" for role in ("target", "position") for joint in sim.joint_names]
    return write(folder, table(",".join(["time_s", *names]), rows), "log.csv")


def test_the_actuator_that_made_a_log_matches_it_and_pd_does_not(tmp_path):
    robot, servo = chain(tmp_path), sw.Bam(servo="xl330", delay=0.015)
    results = probes.replay(["pd", servo], log=record(tmp_path, make(robot, servo)), robot=robot, worlds=1).results
    assert results["bam"]["mae_rad"] < 1e-6 and results["pd"]["mae_rad"] > 0.02
    assert list(results["bam"]["joints"]) == ["shoulder", "elbow", "wrist"]


def test_errors_on_a_log_with_a_known_offset(tmp_path):
    # The arm cannot move, and the log says that it did: by 0.1 rad, for the last 30 of 40 samples.
    log = write(tmp_path, table("time_s,target_rad,position_rad", TIME, 0 * TIME, 0.1 * (TIME > 0.19)), "log.csv")
    robot = pendulum(tmp_path, gravity=0)
    arm = probes.replay([sw.PD(kp=1, kv=0.01)], log=log, robot=robot, worlds=1).results["pd"]["joints"]["arm"]
    expected = {"mae_rad": 0.075, "rms_rad": 0.1 * 0.75**0.5, "max_rad": 0.1, "bias_rad": -0.075}
    assert {name: arm[name] for name in expected} == pytest.approx(expected)


def test_a_floating_robot_is_hung_and_joints_that_are_not_logged_are_named(tmp_path):
    log = write(tmp_path, table("t,head_yaw_goal,head_yaw_pos", TIME, 0.3 + 0 * TIME, 0.3 + 0 * TIME), "log.csv")
    figures = probes.replay(["pd"], log=log, worlds=1).results["pd"]
    assert figures["mae_rad"] < 0.002 and any("left_knee" in remark for remark in figures["log"]["remarks"])


WIDE = "time_s,hip_target,hip_yaw_target,hip_position,hip_yaw_position"
SPELLINGS = {
    "plain": (table(WIDE, TIME, TARGET, POSITION), {}),
    "spreadsheet": (
        "\ufeffRun 3\n\n"
        + table(
            "Time (ms);Goal Position HIP (deg);Goal Position hip yaw (deg);HIP angle [deg];Hip Yaw angle [deg]",
            *(1000 * TIME, np.degrees(TARGET), np.degrees(POSITION)),
            delimiter=";",
        ).replace(".", ","),
        {},
    ),
    "lerobot": (table("timestamp,action.hip,action.hip_yaw,state.hip,state.hip_yaw", TIME, TARGET, POSITION), {}),
    "words": (table(WIDE.replace("_", " ").title(), TIME, TARGET, POSITION), {}),
    "ticks": (
        table(WIDE, TIME, *(2048 + each * 4096 / (2 * np.pi) for each in (TARGET, POSITION))),
        {"angle_unit": "ticks", "ticks_per_turn": 4096, "zero": 2048},
    ),
    "long": (
        "time_s,joint,target,position\n"
        + "".join(
            f"{t},{j},{TARGET[i, c]},{POSITION[i, c]}\n" for i, t in enumerate(TIME) for c, j in enumerate(JOINTS)
        ),
        {},
    ),
    "named": (table(WIDE.replace("hip_target", "u1"), TIME, TARGET, POSITION), {"columns": {"hip.target": "u1"}}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_one_log(tmp_path, spelling):
    text, options = SPELLINGS[spelling]
    write(tmp_path, text, "log.csv")
    log = read_robot_log(tmp_path / "log.csv", JOINTS, Reading(**options))
    for got, expected in ((log.time, TIME), (log.target, TARGET), (log.position, POSITION)):
        np.testing.assert_allclose(got, expected, atol=1e-7)
    assert not log.masked


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(WIDE, TIME, np.degrees(TARGET), np.degrees(POSITION)), "--angle-unit"),
        (table("time_s,hip_target", TIME, TARGET[:, 0]), "no position for 'hip'"),
        (table("time_s,knee_target,knee_position", TIME, TARGET), "Is --robot right"),
        (table(WIDE.replace("time_s", "n"), TIME, TARGET, POSITION), "no time column"),
        (WIDE + "\n0,0,0,0,0\n", "at least 20"),
        ("", "empty"),
    ],
)
def test_a_log_that_cannot_be_read_names_the_cause(tmp_path, text, message):
    write(tmp_path, text, "log.csv")
    with pytest.raises(sw.ServowarpError, match=f"log.csv: .*{message}"):
        read_robot_log(tmp_path / "log.csv", JOINTS, Reading())


def test_a_spreadsheets_error_is_counted_and_a_comment_is_not(tmp_path):
    write(tmp_path, table(WIDE, TIME, TARGET, POSITION).replace("\n0.1,", "\n# moved by hand\n#N/A,"), "log.csv")
    assert read_robot_log(tmp_path / "log.csv", JOINTS, Reading()).masked == {"unreadable time": 1}
