"""PD against MuJoCo's own position actuator."""

import mujoco
import numpy as np
import pytest

import servowarp as sw
from servowarp.files import DATA
from tests.robots import XL330, chain, make, pendulum, trajectory, wiggle


def native_run(path, sim, steps, size):
    """The untouched XML on plain MuJoCo, with how often it touched anything."""
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.integrator = sim.model.opt.integrator
    data = mujoco.MjData(model)
    data.qpos, rows, contacts = sim.start.qpos, [], 0
    columns = [sim.joint_names.index(model.joint(joint).name) for joint in model.actuator_trnid[:, 0]]
    for step in range(steps):
        data.ctrl = wiggle(sim, step, size)[columns] * model.actuator_gear[:, 0]
        mujoco.mj_step(model, data, sim.substeps)
        rows.append(data.qpos.copy())
        contacts += data.ncon > 0
    return np.array(rows), contacts


@pytest.mark.parametrize("integrator", ["euler", "implicitfast", "implicit"])
def test_equals_the_native_actuator_with_contacts(integrator):
    sim = make(integrator=integrator, substeps=1)
    expected, contacts = native_run(DATA / "microduck.xml", sim, 200, 0.1)
    saturated = []
    for step, row in enumerate(expected):
        sim.step(wiggle(sim, step, 0.1))
        np.testing.assert_allclose(sim.qpos.numpy()[0], row, rtol=0, atol=1e-9)
        saturated.append(sim.readouts.saturated.numpy().mean())
    assert contacts > 150
    assert 0 < np.mean(saturated) < 0.5  # both branches ran


@pytest.mark.parametrize("integrator", ["euler", "implicitfast"])
@pytest.mark.parametrize("joints", [None, "elbow"])
def test_gears_ranges_and_order_are_read_from_the_xml(tmp_path, integrator, joints):
    robot = chain(
        tmp_path,
        """<position joint="wrist" kp="0.5" dampratio="0.8" gear="-3" ctrlrange="-0.3 0.6" forcerange="-0.02 0.05"/>
        <general joint="shoulder" gainprm="4" biastype="affine" biasprm="0 -4 -0.1" forcerange="-0.4 0.3"/>
        <position joint="elbow" kp="1" kv="0.02" gear="2" armature="0.0005" damping="0.002"/>""",
    )
    sim = make(robot, sw.PD(joints=joints), integrator=integrator)
    assert sim.joint_names == ["shoulder", "elbow", "wrist"]
    np.testing.assert_allclose(trajectory(sim, 50, 0.4)[:, 0], native_run(robot, sim, 50, 0.4)[0], rtol=0, atol=1e-9)
    assert np.abs(sim.readouts.torque.numpy()).min() > 0  # also on the joints left to the XML


@pytest.mark.parametrize("integrator", ["euler", "implicitfast"])
def test_the_joints_own_force_limit_is_kept(tmp_path, integrator):
    servo = '<position joint="arm" kp="5" kv="0.2"/>'
    robot = pendulum(tmp_path, joint='actuatorfrcrange="-0.2 0.3"', actuator=servo)
    sim = make(robot, integrator=integrator)
    np.testing.assert_allclose(trajectory(sim, 50, 0.8)[:, 0], native_run(robot, sim, 50, 0.8)[0], rtol=0, atol=1e-9)


def test_the_config_replaces_the_xmls_gains(tmp_path):
    ours = trajectory(make(pendulum(tmp_path), sw.PD(kp=3, kv=0.1, torque_limit=0.2)), 50, 0.8)
    robot = pendulum(tmp_path, actuator='<position joint="arm" kp="3" kv="0.1" forcerange="-0.2 0.2"/>')
    np.testing.assert_allclose(ours[:, 0], native_run(robot, make(robot), 50, 0.8)[0], rtol=0, atol=1e-9)


def test_a_motors_control_range_limits_the_torque(tmp_path):
    sim = make(pendulum(tmp_path, actuator='<motor joint="arm" gear="0.2" ctrlrange="-1 1"/>'), sw.PD(kp=3))
    sim.step([2.0])
    assert sim.readouts.torque.numpy()[0, 0] == pytest.approx(0.2)


def test_matched_pd_is_bam_without_dry_friction_and_limits(tmp_path):
    robot, settings = pendulum(tmp_path), {"integrator": "euler", "battery": sw.Battery(voltage=7.0)}
    matched = make(robot, sw.MatchedPD(servo="xl330", firmware_kp=200), **settings)
    smooth = make(robot, sw.Bam(servo="xl330", firmware_kp=200, friction_scale=0), **settings)
    np.testing.assert_allclose(trajectory(matched, 50), trajectory(smooth, 50), rtol=0, atol=1e-9)
    matched.step([3.0])
    assert matched.readouts.torque.numpy()[0, 0] == pytest.approx(1.75 * XL330.kt)


def test_torque_off_leaves_a_free_joint(tmp_path):
    sim = make(pendulum(tmp_path, gravity=0), sw.PD(kp=3, kv=0.1))
    sim.reset(qvel=[1.0])
    sim.set_torque(False)
    sim.step([1.0])
    assert sim.qvel.numpy()[0, 0] == pytest.approx(1.0)


def test_each_joint_keeps_its_own_delay_from_the_xml(tmp_path):
    lags = {"shoulder": 0, "elbow": 2, "wrist": 5}
    servo = '<position joint="{}" kp="5" kv="0.1" delay="{}" nsample="8"/>'
    robot = chain(tmp_path, "".join(servo.format(joint, 0.005 * lag) for joint, lag in lags.items()))
    sim, model = make(robot, "pd", substeps=1), mujoco.MjModel.from_xml_path(robot)
    data = mujoco.MjData(model)
    for step in range(30):
        data.ctrl[:] = 0.2 * np.sin(step / 3)
        sim.step(data.ctrl)
        mujoco.mj_step(model, data)
    np.testing.assert_allclose(sim.qpos.numpy()[0], data.qpos, atol=1e-9)
