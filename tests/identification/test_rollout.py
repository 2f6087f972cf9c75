from dataclasses import replace

import numpy as np
import pytest

from servowarp.identification import SyntheticConfig
from servowarp.identification.rollouts import pendulum as rollout
from servowarp.identification.rollouts.pendulum import Bench
from servowarp.identification.synthetic import synthesize
from servowarp.logs import Log, Rig
from servowarp.servos.catalogue import load_servo
from tests.identification.pendulum import distance_from_sim, pendulum_sim


@pytest.mark.parametrize(
    ("name", "model", "timestep", "trajectory"),
    [
        ("xl330", "m6", 0.005, "sin_sin"),
        ("xl330", "m4", 0.005, "lift_and_drop"),
        ("sts3215", "m1", 0.0025, "sin_time_square"),
        ("erob80_100", "m6", 0.005, "lift_and_drop"),
    ],
)
def test_the_rollout_moves_as_mujoco_does(tmp_path, name, model, timestep, trajectory):
    servo = load_servo(name, model).replace(command_delay=0.015, q_offset=0.05)
    log = next(log for log in synthesize(SyntheticConfig(servo=servo))[::-1] if log.trajectory == trajectory)
    log = replace(log, rig=replace(log.rig, arm_mass=0.3 * log.rig.mass))
    assert distance_from_sim(tmp_path, log, servo, timestep) < 1e-4


def test_a_log_that_starts_in_motion_swings_as_the_closed_form_says():
    servo = load_servo("xl330", "m1").replace(friction_base=0, friction_viscous=0, q_offset=0, armature=0)
    rig = Rig(mass=0.5, length=0.1, kp=100, voltage=7.4)
    time = np.arange(0, 1, 0.002)
    swing = 0.15 * np.sin(np.sqrt(rig.load / rig.inertia) * (1 - 0.15**2 / 16) * time)
    log = Log("swing", rig, time, swing, 0 * time, time < 0)
    assert Bench([log], 0.001).errors([servo])[0] < 5e-4


def test_threads_and_neighbours_change_nothing(monkeypatch):
    logs = synthesize(SyntheticConfig(servo="xl330"))
    servos = [load_servo("xl330", model) for model in ("m1", "m3", "m6")]
    monkeypatch.setattr(rollout, "cores", lambda: 4)
    together = Bench(logs, 0.005).residuals(servos)
    monkeypatch.setattr(rollout, "cores", lambda: 1)
    alone = [np.hstack([Bench([log], 0.005).residuals([servo])[0] for log in logs]) for servo in servos]
    np.testing.assert_array_equal(together, alone)


def test_counts_equal_repeated_logs():
    a, b, c = synthesize(SyntheticConfig(servo="xl330"))[:3]
    servos = [load_servo("xl330", "m1")]
    counted = Bench([a, b, c], 0.005).errors(servos, np.array([2, 0, 1]))
    assert counted == pytest.approx(Bench([a, a, c], 0.005).errors(servos))


def test_an_unstable_candidate_scores_badly_but_finitely():
    logs = synthesize(SyntheticConfig(servo="mx64", mass=[0.001], length=0.01))
    error = Bench(logs, 0.02).errors([load_servo("mx64").replace(armature=0, R=1e-3)])[0]
    assert 0.1 < error < np.inf


def test_a_delay_of_half_a_step_rounds_up_as_in_sim(tmp_path):
    servo = load_servo("xl330", "m1").replace(command_delay=0.0125)
    sim = pendulum_sim(tmp_path, Rig(0.1, 0.1, 200, 7.4), servo)
    assert sim.drive.pipeline.delay_steps.numpy()[0, 0].tolist() == [3, 3]
    assert rollout.as_simulated(servo, 0.005).command_delay == 0.015
