import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

ARM = Path(__file__).parents[2] / "examples" / "arm.xml"
MIXED = """robot = "arm.xml"
payload = {hand = 0.05}
[[actuator]]
type = "bam"
servo = "sts3215"
firmware_kp = 16
joints = "shoulder"
[[actuator]]
type = "pd"
joints = ["elbow", "wrist"]
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    shutil.copy(ARM, tmp_path)
    (tmp_path / "mixed.toml").write_text(MIXED)
    (tmp_path / "load.toml").write_text("payload = {hand = 0.3}")


def test_trajectories_prints_what_the_files_hold(servowarp):
    options = ("--joints", "elbow", "--speed", 30, "--episodes", 2)
    status, out, _ = servowarp("trajectories", "m", "--robot", "arm.xml", *options)
    assert status == 0
    files = [np.loadtxt(path, delimiter=",", skiprows=1, usecols=2) for path in Path("m").iterdir()]
    elbow = np.degrees(files)
    peaks = [np.abs(np.diff(elbow, order)).max() * 50**order for order in (1, 2)]
    printed = next(line.split()[1:] for line in out.splitlines() if line.split()[:1] == ["elbow"])
    np.testing.assert_allclose(np.array(printed, float), [0, elbow.min(), elbow.max(), *peaks, 0], atol=0.08)
    assert "the servo's own" in out and "NOT checked for collisions" in out


def test_each_option_of_synthesize_changes_the_robot(servowarp):
    def states(options):
        status, out, _ = servowarp(*f"synthesize d --robot arm.xml --servo sts3215 --episodes 1 {options}".split())
        assert status == 0 and "synthetic" in out
        return str(pq.read_table("d/data/chunk-000/file-000.parquet")["observation.state"].to_pylist())

    changes = ("", "--kp 16", "--voltage 6", "--delay 0.04", "--noise 0.002", "--seed 1", "--config load.toml")
    assert len({states(options) for options in changes}) == len(changes)


def test_synthesize_takes_the_actuators_of_a_config_and_names_them(servowarp):
    status, out, _ = servowarp("synthesize", "d", "--config", "mixed.toml", "--episodes", 1)
    assert status == 0
    assert "shoulder: bam, sts3215 m1 at kp 16, 7.4 V" in out and "elbow, wrist: pd" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trajectories d --speed 30", "--speed is for a robot"),
        ("trajectories d --seed 0", "--seed is for a robot"),
        ("trajectories d --robot arm.xml --speed 900", "speed_deg_s"),
        ("trajectories d --robot arm.xml --joints knee", "matches no actuated hinge"),
        ("trajectories d --robot arm.xml --keyframe home", "no keyframe"),
        ("trajectories arm.xml --robot arm.xml", "cannot be used as a folder"),
        ("synthesize d", "--servo"),
        ("synthesize d --robot arm.xml", "--servo"),
        ("synthesize d --servo xl330 --episodes 2", "--episodes is for a robot"),
        ("synthesize d --robot arm.xml --servo xl330 --mass 1", "--mass is for a bench"),
        ("synthesize d --robot arm.xml --servo xl330 --kp 1 --kp 2", "only on a bench"),
        ("synthesize d --config mixed.toml --servo xl330", "leave out --servo"),
        ("synthesize d --config mixed.toml --delay 0", "--delay goes with --servo"),
        ("synthesize . --robot arm.xml --servo xl330", "choose an empty folder"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_written(servowarp, arguments, message):
    status, _, err = servowarp(*arguments.split())
    assert (status, message in err, Path("d").exists()) == (2, True, False), err
