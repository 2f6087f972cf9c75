import numpy as np
import pytest

import servowarp as sw
from tests.robots import XL330, make, pendulum, write

GAP = 0.04


@pytest.mark.parametrize("unit", ["radian", "degree"])
def test_a_reversal_shows_the_set_gap(tmp_path, unit):
    robot = pendulum(tmp_path, gravity=0)
    write(tmp_path, (tmp_path / "robot.xml").read_text().replace("radian", unit))
    sim, ends = make(robot, sw.Bam(servo="xl330", backlash=GAP)), []
    sim.set_torque(False)
    for load in (0.004, -0.004):  # within what friction holds, so the motor stays put
        sim.data("qfrc_applied").fill_(load)
        for _ in range(50):
            sim.step([0.0])
        ends.append(sim.joint_positions()[0, 0] - sim.qpos.numpy()[0, 0])
    assert ends == pytest.approx([GAP / 2, -GAP / 2], rel=0.01)


def test_the_encoder_reads_the_output_and_back_emf_the_motor(tmp_path):
    sim = make(pendulum(tmp_path, gravity=0), sw.Bam(servo="xl330", backlash=GAP), substeps=1)
    sim.reset(qpos=[0.1, 0.015], qvel=[1.0, -0.7])
    assert sim.joint_velocities()[0, 0] == pytest.approx(0.3)
    sim.step([0.2])
    expected = XL330.stiffness(400, 7.5) * (0.2 - 0.115) - XL330.kt**2 / XL330.R * 1.0
    assert sim.readouts.torque.numpy()[0, 0] == pytest.approx(expected)


def test_keyframes_and_targets_keep_their_meaning():
    tight, loose = make(), make(actuator=sw.PD(backlash=0.01))
    assert loose.model.nq == tight.model.nq + 14 and loose.joint_names == tight.joint_names
    np.testing.assert_array_equal(loose.joint_positions(), tight.joint_positions())
    for _ in range(25):
        loose.step(loose.home)
    assert np.abs(loose.joint_positions() - loose.home).max() < 0.02


def test_a_motor_without_inertia_is_refused(tmp_path):
    with pytest.raises(sw.ServowarpError, match="no armature"):
        make(pendulum(tmp_path), sw.PD(kp=1, backlash=GAP))
