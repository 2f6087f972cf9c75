import numpy as np
import pytest

import servowarp as sw
from tests.robots import XL330, chain, make, trajectory

BAM = sw.Bam(servo="xl330")


def varied(quantity, names, by, actuator=BAM):
    return {"actuator": actuator, "randomize": [sw.Randomize(quantity=quantity, names=names, by=by)]}


# Each setting, as a function of its value, with that value's neutral point and a real range.
SETTINGS = {
    "voltage": (lambda x: {"actuator": BAM, "battery": sw.Battery(voltage=x)}, 7.5, (6, 8)),
    "drop_gain": (lambda x: {"actuator": BAM, "battery": sw.Battery(drop_gain=x)}, 0, (0, 0.3)),
    "resistance": (lambda x: {"actuator": BAM, "battery": sw.Battery(resistance=x)}, 0, (0, 0.5)),
    "friction_scale": (lambda x: {"actuator": BAM.replace(friction_scale=x)}, 1, (0.5, 2)),
    **{
        f"{actuator.type} {field}": (lambda x, a=actuator, f=field: {"actuator": a.replace(**{f: x})}, neutral, span)
        for actuator in (BAM, sw.PD(), sw.MatchedPD(servo="xl330"))
        for field, neutral, span in (
            ("gain_scale", 1, (0.5, 1)),
            ("armature_scale", 1, (1, 2)),
            ("delay", 0, (0, 0.03)),
        )
    },
    "mass": (lambda x: varied("mass", "trunk_base", x), 1, (0.5, 2)),
    "com": (lambda x: varied("com", "trunk_base", x), 0, (-0.01, 0.01)),
    "friction": (lambda x: varied("friction", ".*_foot_collision", x), 1, (0.05, 0.5)),
    "frictionloss": (lambda x: varied("frictionloss", ".*_knee", x, sw.PD()), 1, (1, 9)),
    "damping": (lambda x: varied("damping", "head_yaw", x, sw.PD(joints="left_.*")), 1, (1, 9)),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_range_changes_the_run_and_one_of_zero_width_does_not(name):
    settings, neutral, span = SETTINGS[name]
    plain = settings(neutral)["actuator"]
    none, zero_width, ranged = (
        trajectory(make(worlds=2, **chosen), 8)
        for chosen in ({"actuator": plain}, settings((neutral, neutral)), settings(span))
    )
    np.testing.assert_array_equal(zero_width, none)
    assert np.abs(ranged[:, 0] - ranged[:, 1]).max() > 1e-6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (varied("frictionloss", "left_knee", (1, 2)), "overwritten by the bam actuator"),
        (varied("damping", "left_knee", (1, 2), sw.PD()), "overwritten by the pd actuator"),
        (varied("damping", "root", (1, 2)), "would do nothing"),
        ({"randomize": [sw.Randomize(quantity="mass", names=n, by=(1, 2)) for n in ("neck", "neck.*")]}, "entry 1"),
    ],
)
def test_a_randomisation_that_would_be_lost_is_refused(settings, message):
    with pytest.raises(sw.ServowarpError, match=message):
        make(**settings)


def test_setting_a_field_that_the_actuator_overwrites_is_refused():
    sim = make(actuator=BAM)
    with pytest.raises(sw.ServowarpError, match="overwritten by the bam actuator"):
        sim.set_model_field("dof_frictionloss", 2 * sim.model.dof_frictionloss)


def test_nothing_compounds_over_a_thousand_resets(tmp_path):
    servo = BAM.replace(gain_scale=(0.9, 1.1), friction_scale=(0.9, 1.1), armature_scale=(0.9, 1.1))
    sim = make(chain(tmp_path), **varied("mass", "elbow", (0.9, 1.1), servo))
    running, fields = sim.drive.plan.groups[0].actuator, sim.engine.per_world
    arrays = running.kp, running.friction_scale, fields("dof_armature"), fields("body_mass")
    seen = []
    for _ in range(1000):
        sim.reset()
        seen.append([array.numpy()[0, 2] for array in arrays])
    factors = np.array(seen) / [400, 1, XL330.armature, 0.05]
    assert ((factors.min(axis=0) >= 0.9) & (factors.min(axis=0) < 0.905)).all()
    assert ((factors.max(axis=0) <= 1.1) & (factors.max(axis=0) > 1.095)).all()
    assert np.abs(np.corrcoef(factors.T) - np.eye(4)).max() < 0.12  # the streams are independent


@pytest.mark.parametrize(
    ("per", "by_episode", "by_step"), [(None, False, False), ("episode", True, False), ("step", True, True)]
)
def test_the_user_chooses_when_a_value_is_drawn(tmp_path, per, by_episode, by_step):
    sim, seen = make(chain(tmp_path), BAM, battery=sw.Battery(voltage=sw.Range(low=6, high=8, per=per))), []
    for reset in (False, False, True):
        if reset:
            sim.reset()
        sim.step(sim.home)
        seen.append(sim.readouts.voltage.numpy()[0, 0])
    assert (seen[1] != seen[0], seen[2] != seen[0]) == (by_step, by_episode)


def test_a_log_range_is_uniform_in_the_logarithm(tmp_path):
    sim = make(chain(tmp_path), BAM.replace(friction_scale=sw.Range(low=0.1, high=10, log=True)), worlds=2000)
    logs = np.log10(sim.drive.plan.groups[0].actuator.friction_scale.numpy()[:, 0])
    np.testing.assert_allclose(np.percentile(logs, [0, 25, 50, 75, 100]), [-1, -0.5, 0, 0.5, 1], atol=0.06)


def test_a_seed_gives_one_run_at_any_batch_size_and_thread_count():
    few = trajectory(make(actuator="bam", worlds=3, seed=7, threads=1), 10)
    many = make(actuator="bam", worlds=9, seed=7)
    np.testing.assert_array_equal(trajectory(many, 10)[:, :3], few)
    many.reset(seed=8)
    assert (trajectory(many, 10)[:, :3] != few).any()
    many.reset(seed=7)
    np.testing.assert_array_equal(trajectory(many, 10)[:, :3], few)
