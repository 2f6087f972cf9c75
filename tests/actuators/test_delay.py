import numpy as np
import pytest

import servowarp as sw
from tests.robots import XL330, chain, make, pendulum


def lags(folder, steps=300, worlds=8, resets=0, **settings):
    """(steps, worlds, joints): the age of the target that each servo got, read off a ramp."""
    sim, seen = make(chain(folder), sw.PD(**settings), worlds=worlds, substeps=1), []
    for _ in range(resets):
        sim.reset()
    for step in range(steps + 10):
        sim.step(np.full(3, step * 1e-3))
        seen.append(step - np.round(sim.drive.pipeline.command.numpy() * 1e3))
    return np.array(seen[10:])


@pytest.mark.parametrize("actuator", [sw.PD(kp=1), sw.Bam(servo="xl330"), sw.MatchedPD(servo="xl330")])
@pytest.mark.parametrize(("delay", "steps"), [(0, 0), (0.005, 1), (0.0124, 2), (0.0125, 3), (0.02, 4), (0.035, 7)])
def test_an_impulse_arrives_exactly_that_many_steps_later_in_every_episode(tmp_path, actuator, delay, steps):
    sim = make(pendulum(tmp_path, gravity=0), actuator.replace(delay=delay), substeps=1)
    for _ in range(2):
        sim.reset(qpos=[0.3])
        torques = []
        for step in range(12):
            sim.step([0.5 if step in (0, 11) else 0.3])
            torques.append(sim.readouts.torque.numpy()[0, 0])
            sim.joint_positions(), sim.health()  # reading changes nothing
        assert np.flatnonzero(torques)[0] == steps
        assert np.flatnonzero(np.array(torques[:11]) > 0.1).tolist() == [steps]


def test_a_range_is_redrawn_each_step_evenly_and_shared_by_the_joints(tmp_path):
    seen = lags(tmp_path, delay=(0.015, 0.030))
    values, counts = np.unique(seen, return_counts=True)
    assert values.tolist() == [3, 4, 5, 6]
    np.testing.assert_allclose(counts / seen.size, 0.25, atol=0.03)
    assert (seen == seen[..., :1]).all() and (np.diff(seen, axis=0) > 1).any()


def test_an_order_keeping_jitter_never_goes_back(tmp_path):
    seen = lags(tmp_path, delay=(0.015, 0.030), keep_order=True)
    assert np.unique(seen).tolist() == [3, 4, 5, 6] and np.diff(seen, axis=0).max() == 1


def test_order_is_kept_when_a_held_lag_grows(tmp_path):
    sim, seen = make(chain(tmp_path), sw.PD(delay=(0.005, 0.025), keep_order=True), substeps=1), []
    for step in range(15):
        sim.drive.pipeline.delay_steps.numpy()[:] = 1 if step < 10 else 5  # as mjlab's `delay_hold_prob` does
        sim.step(np.full(3, step * 1e-3))
        seen.append(step - round(sim.drive.pipeline.command.numpy()[0, 0] * 1e3))
    assert seen[9:] == [1, 2, 3, 4, 5, 5]


@pytest.mark.parametrize(("per", "changes"), [("episode", True), ("world", False)])
def test_a_held_delay(tmp_path, per, changes):
    first, second = (lags(tmp_path, 20, resets=n, delay=sw.Range(low=0, high=0.04, per=per)) for n in (0, 1))
    assert (first == first[0]).all() and len(np.unique(first)) > 2
    assert (first != second).any() == changes


def test_an_independent_delay_differs_between_joints(tmp_path):
    seen = lags(tmp_path, 20, delay=sw.Range(low=0, high=0.04, independent=True))
    assert (seen != seen[..., :1]).any()


@pytest.mark.parametrize(("given", "steps"), [(None, 4), (0.005, 1), (0, 0)])
def test_a_files_delay_holds_unless_the_config_has_one(tmp_path, given, steps):
    sim = make(pendulum(tmp_path), sw.Bam(servo=XL330.replace(command_delay=0.021), delay=given))
    assert sim.drive.pipeline.delay_steps.numpy()[0, 0].tolist() == [steps, steps]
