"""Setting parameters by world and joint, against Sims that were built with those values."""

import mujoco
import mujoco_warp as mjw
import numpy as np
import pytest

import servowarp as sw
from tests.robots import ENGINES, XL330, chain, make, trajectory

SERVO = sw.Bam(servo=XL330, delay=0.015)
CHANGES = {"kt": 0.5, "R": 2.0, "friction_base": 0.02, "friction_viscous": 0.01, "armature": 0.004, "alpha": 2.0}
ENSEMBLE = XL330.replace(ensemble=[{"friction_base": 0.01 * n, "armature": 0.001 * n} for n in range(1, 6)])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_set_world_moves_as_a_sim_built_with_those_values_and_the_others_do_not_change(tmp_path, engine):
    sim = make(chain(tmp_path), SERVO, engine, worlds=3)
    sim.set_parameters(worlds=[1], firmware_kp=150, command_delay=0.005, **CHANGES)
    sim.reset()
    built = make(chain(tmp_path), sw.Bam(servo=XL330.replace(**CHANGES), firmware_kp=150, delay=0.005), engine)
    found, tolerance = trajectory(sim, 30, size=1.0), 1e-9 if engine == "mujoco" else 1e-4
    np.testing.assert_allclose(found[:, 1:2], trajectory(built, 30, size=1.0), atol=tolerance)
    np.testing.assert_allclose(
        found[:, 2:], trajectory(make(chain(tmp_path), SERVO, engine), 30, size=1.0), atol=tolerance
    )
    assert np.abs(found[:, 1] - found[:, 2]).max() > 0.05


def test_a_set_joint_moves_as_a_group_of_its_own(tmp_path):
    sim = make(chain(tmp_path), SERVO)
    sim.set_parameters(joints="elbow", **CHANGES)
    sim.reset()
    groups = [SERVO.replace(joints="shoulder|wrist"), SERVO.replace(joints="elbow", servo=XL330.replace(**CHANGES))]
    np.testing.assert_allclose(trajectory(sim, 30), trajectory(make(chain(tmp_path), groups), 30), atol=1e-9)


def test_a_pd_takes_its_gains_between_steps(tmp_path):
    sim = make(chain(tmp_path), sw.PD())
    sim.step(sim.home)
    sim.set_parameters(kp=2.0, kv=0.05)
    sim.reset()
    np.testing.assert_allclose(trajectory(sim, 20), trajectory(make(chain(tmp_path), sw.PD(kp=2, kv=0.05)), 20))


def test_values_follow_the_order_of_the_worlds_and_joints_that_were_named(tmp_path):
    sim = make(chain(tmp_path), [SERVO.replace(joints="elbow|wrist"), sw.PD(joints="shoulder")], worlds=3)
    sim.set_parameters([2, 0], ["wrist", "elbow"], firmware_kp=[[1, 2], [3, 4]])
    sim.set_parameters([False, True, False], "elbow|wrist", load_friction_base=0.25)
    np.testing.assert_array_equal(
        sim.get_parameter("firmware_kp"), [[np.nan, 4, 3], [np.nan, 400, 400], [np.nan, 2, 1]]
    )
    assert sim.get_parameter("load_friction_motor")[1, 1] == sim.get_parameter("load_friction_external")[1, 2] == 0.25


@pytest.mark.parametrize(
    ("actuator", "values", "message"),
    [
        (SERVO, {"kt": -1}, "kt must be a number above 0"),
        (SERVO, {"alpha": 0}, "above 0"),
        (SERVO, {"max_pwm": 5}, "at most 1"),
        (SERVO, {"worlds": [[0, 1]], "kt": 1}, "flat list"),
        (SERVO.replace(delay=(0, 0.03)), {"command_delay": 0.01}, "drawn from `delay`"),
        (SERVO, {"R": np.nan}, "R"),
        (SERVO, {"kt": [1, 2]}, "kt"),
        (SERVO, {"frction_base": 1}, "friction_base"),
        (SERVO, {"q_offset": 0.1}, "never applied to a robot"),
        (SERVO, {"command_delay": 0.5}, "longest `delay`"),
        (SERVO, {"firmware_kp": 1e7}, "timestep"),
        (SERVO, {"load_friction_base": 0.1, "load_friction_motor": 0.1}, "one sets another"),
        (SERVO, {"worlds": [0, 0, 0], "kt": 1}, "named twice"),
        (SERVO, {"worlds": [0, 0], "kt": 1}, "indices or a mask"),
        (SERVO, {"joints": "knee", "kt": 1}, "knee"),
        (sw.Bam(servo="xl330", model="m1"), {"alpha": 1}, "compiled out"),
        (SERVO.replace(gain_scale=(0.9, 1.1)), {"firmware_kp": 100}, "gain_scale"),
        (SERVO.replace(joints="elbow"), {"kt": 1}, "keeps the XML's actuator"),
    ],
)
def test_a_refusal_names_the_cause_and_changes_nothing(tmp_path, actuator, values, message):
    sim = make(chain(tmp_path), actuator, worlds=2)
    before = sim.get_parameter("friction_viscous")
    with pytest.raises(sw.ServowarpError, match=message):
        sim.set_parameters(friction_viscous=0.02, **values)
    np.testing.assert_array_equal(sim.get_parameter("friction_viscous"), before)


@pytest.mark.parametrize("ensemble", [None, "world"])
def test_the_torque_limit_follows_the_motor_until_it_is_set(tmp_path, ensemble):
    sim = make(chain(tmp_path), sw.Bam(servo=ENSEMBLE, ensemble=ensemble), worlds=2)
    sim.set_parameters(worlds=[0], torque_limit=0.1)
    sim.set_parameters(kt=0.5, R=2.0, current_limit=10)
    sim.step([3.0, 3.0, 3.0])
    np.testing.assert_allclose(sim.get_parameter("torque_limit")[:, 0], [0.1, 7.5 * 0.5 / 2.0])
    assert sim.readouts.torque.numpy()[0].max() == pytest.approx(0.1)


def test_a_new_armature_leaves_the_other_worlds_alone():
    touched, untouched = (make(actuator="bam", worlds=2) for _ in range(2))
    for sim in (touched, untouched):
        trajectory(sim, 5)
    touched.set_parameters(worlds=[0], armature=0.004)
    np.testing.assert_array_equal(trajectory(touched, 5)[:, 1], trajectory(untouched, 5)[:, 1])


def test_a_servos_gain_can_be_written_through_a_flat_view(tmp_path):
    sim = make(chain(tmp_path), SERVO, worlds=2)
    sim.drive.plan.groups[0].actuator.kp.numpy().reshape(-1)[:] = 150
    built = make(chain(tmp_path), SERVO.replace(firmware_kp=150), worlds=2)
    np.testing.assert_array_equal(trajectory(sim, 5), trajectory(built, 5))


@pytest.mark.parametrize("per_joint", [False, True])
def test_each_joint_may_draw_a_whole_member_of_its_own(tmp_path, per_joint):
    sim = make(chain(tmp_path), sw.Bam(servo=ENSEMBLE, ensemble="world", ensemble_per_joint=per_joint), worlds=64)
    friction, armature = sim.get_parameter("friction_base"), sim.get_parameter("armature")
    np.testing.assert_allclose(friction, 10 * armature)
    assert len(np.unique(friction)) == 5
    alike = (friction == friction[:, :1]).all(axis=1).mean()
    assert alike < 0.2 if per_joint else alike == 1


@pytest.mark.parametrize("on_warp", [False, True])
def test_attached_servos_take_parameters_too(tmp_path, on_warp):
    def run(actuator, **values):
        spec = mujoco.MjSpec.from_file(chain(tmp_path))
        plan, model = sw.prepare(spec, actuator), spec.compile()
        m, d = (mjw.put_model(model), mjw.make_data(model)) if on_warp else (model, mujoco.MjData(model))
        servos = sw.attach_warp(plan, model, m, d) if on_warp else sw.attach(plan, model, d)
        servos.set_parameters(**values)
        for _ in range(40):
            servos.step([0.5, -1.0, 1.5])
            (mjw.step if on_warp else mujoco.mj_step)(m, d)
        return d.qpos.numpy()[0] if on_warp else d.qpos

    built = run(SERVO.replace(servo=XL330.replace(**CHANGES)))
    np.testing.assert_allclose(run(SERVO, **CHANGES), built, atol=1e-4 if on_warp else 1e-9)
    assert np.abs(run(SERVO) - built).max() > 0.02
