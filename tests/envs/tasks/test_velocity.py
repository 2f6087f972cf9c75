import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import servowarp as sw
from servowarp.envs import VelocityConfig
from tests.envs.helpers import QUIET, make, read, rest
from tests.envs.tasks.reference import WEIGHTS, Reference

TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}  # the task computes in float32
UNVARIED = {"start_xy": 0, "start_yaw": 0, "trunk_com": 0, "head_com": 0}


def flail(env, steps, seed=0):
    """Check every term and observation against the reference. Returns each term's largest size."""
    references = [Reference(env.sim, world) for world in range(env.worlds)]
    random, largest = np.random.default_rng(seed), dict.fromkeys(WEIGHTS, 0.0)
    for step in range(steps):
        if step % 12 == 0:
            pose = random.normal(0, 0.9, (env.worlds, 14))
        actions, commands = pose + random.normal(0, 0.05, pose.shape), read(env.task.commands)
        env.step(actions)
        for world, reference in enumerate(references):
            terms, critic = reference.step(actions[world], commands[world], read(env.task.commands)[world])
            got = dict(zip(env.task.reward_terms, read(env.buffers.terms)[world], strict=True))
            for name, value in terms.items():
                np.testing.assert_allclose(got[name], value, err_msg=f"{name} at step {step}", **TOLERANCE)
                largest[name] = max(largest[name], abs(value))
            reward = 0.02 * sum(WEIGHTS[name] * value for name, value in terms.items())
            np.testing.assert_allclose(read(env.episodes.reward)[world], reward, **TOLERANCE)
            np.testing.assert_allclose(read(env.observations["critic"])[world], critic, **TOLERANCE)
    return largest


@pytest.mark.parametrize("actuator", ["bam", sw.PD(backlash=0.05)], ids=["bam", "pd with backlash"])
def test_rewards_and_critic_match_the_reference(actuator):
    commands = {"standing_share": 0.3, "twist_seconds": (0.1, 0.3), "head_pitch": 0.5}
    largest = flail(make(actuator=actuator, max_tilt=np.pi, commands=commands, worlds=5), 36)
    assert min(largest.values()) > 0, "a term was never exercised"


def test_the_task_runs_on_mjwarp():
    env = make(engine="mjwarp", worlds=2, episode_seconds=0.08)
    twin = make(worlds=2, episode_seconds=0.08)
    np.testing.assert_allclose(read(env.observations["actor"]), read(twin.observations["actor"]), atol=1e-5)
    flail(env, 3)
    rest(twin, 4)
    rest(env)
    for _ in range(5):  # the later restarts are replayed from a graph
        assert read(env.episodes.truncated).all()
        np.testing.assert_allclose(read(env.observations["actor"]), read(twin.observations["actor"]), atol=1e-5)
        np.testing.assert_allclose(read(env.sim.qpos), read(twin.sim.qpos), atol=1e-6)
        rest(env, 4)
        rest(twin, 4)
    assert env.sim.engine.replays[env._restart_chosen].graph


def test_without_noise_the_actor_sees_the_start_of_the_critic():
    env = make(noise=QUIET)
    rest(env, 5)
    actor, critic = read(env.observations["actor"]), read(env.observations["critic"])
    assert (actor.shape[1], critic.shape[1]) == (61, 76)
    np.testing.assert_array_equal(actor, critic[:, :61])


def test_noise_fills_its_published_bounds_and_no_more():
    env = make(worlds=128, noise={key: QUIET[key] for key in list(QUIET)[4:]})
    errors = []
    for _ in range(2):
        rest(env)
        errors.append(read(env.observations["actor"]) - read(env.observations["critic"])[:, :61])
    bounds = np.repeat([0.03, 0.01, 0.001, 0.25, 0], [3, 3, 14, 14, 27])
    np.testing.assert_allclose(np.max(errors, axis=(0, 1)), bounds, rtol=0.08)
    np.testing.assert_allclose(np.min(errors, axis=(0, 1)), -bounds, rtol=0.08)
    assert (np.abs(errors) <= bounds + 1e-6).all()
    assert abs(np.corrcoef(errors[0][:, :3].ravel(), errors[1][:, :3].ravel())[0, 1]) < 0.15


def test_lags_are_one_step_and_the_imus_is_held_for_64():
    env = make(actuator="pd", worlds=12, noise=QUIET | {"imu_lag_share": 0.5, "joint_velocity_lag": True})
    late = []
    for step in range(1, 70):
        before = read(env.observations["critic"])
        env.step(np.full(14, 0.02 * np.sin(step)))
        actor, now = read(env.observations["actor"]), read(env.observations["critic"])
        np.testing.assert_array_equal(actor[:, 20:34], before[:, 20:34])
        late.append((actor[:, :6] == before[:, :6]).all(axis=1))
        np.testing.assert_array_equal(actor[:, :6], np.where(late[-1][:, None], before, now)[:, :6])
    assert [step + 2 for step in np.flatnonzero(np.diff(late, axis=0).any(axis=1))] == [64]
    assert 0 < late[0].sum() < 12
    env.reset()  # nothing of the last episode is left in the lag
    np.testing.assert_array_equal(read(env.observations["actor"]), read(env.observations["critic"])[:, :61])


def test_the_imu_is_turned_once_per_world_by_up_to_six_degrees():
    env = make(worlds=64, noise=QUIET | {"imu_tilt": np.radians(6)})
    turns = []
    for _ in range(2):
        env.reset()
        for _ in range(4):
            env.step(np.full(14, 0.3))
        seen, true = (read(env.observations[name])[:, :6].reshape(-1, 2, 3) for name in ("actor", "critic"))
        turns.append([Rotation.align_vectors(a, b)[0].as_rotvec() for a, b in zip(seen, true, strict=True)])
    np.testing.assert_allclose(turns[0], turns[1], atol=1e-4)
    angles = np.degrees(np.linalg.norm(turns[0], axis=1))
    assert angles.min() < 0.5 and 5.5 < angles.max() < 6.01


def test_encoder_bias_is_read_and_taken_off_the_target():
    env = make(worlds=32, noise=QUIET | {"encoder_bias": 0.015})
    rest(env)
    bias = (read(env.observations["actor"]) - read(env.observations["critic"])[:, :61])[:, 6:20]
    assert 0.0145 < np.abs(bias).max() < 0.01501
    np.testing.assert_allclose(read(env.sim.drive.targets), env.sim.home - bias, atol=1e-6)
    env.reset()
    assert not np.isclose(read(env.observations["actor"])[:, 6:20], bias, atol=1e-7).any()


@pytest.mark.parametrize(
    ("step", "standing", "head", "trunk_com", "head_com", "action_rate", "head_bias"),
    [
        (0, 0.02, (0.05, 0.07, 0.015), 3, 3, -0.1, 0),
        (11_999, 0.02, (0.05, 0.07, 0.015), 3, 3, -0.1, 0),
        (12_000, 0.05, (0.17, 0.21, 0.047), 5, 5, -0.2, 0),
        (14_400, 0.05, (0.17, 0.21, 0.047), 5, 5, -0.2, 1),
        (18_000, 0.1, (0.17, 0.21, 0.047), 5, 5, -0.4, 1),
        (24_000, 0.15, (0.39, 0.49, 0.11), 10, 10, -0.6, 2),
        (30_000, 0.15, (0.39, 0.49, 0.11), 10, 10, -0.8, 2),
        (36_000, 0.2, (0.72, 0.91, 0.2), 15, 10, -1, 3),
        (48_000, 0.25, (1.1, 1.4, 0.31), 15, 10, -1, 3),
    ],
)
def test_the_curriculum_reaches_the_worlds(crowd, step, standing, head, trunk_com, head_com, action_rate, head_bias):
    crowd.steps = step
    crowd.reset()
    commands, model = read(crowd.task.commands), crowd.sim.model
    assert (~commands[:, :3].any(axis=1)).mean() == pytest.approx(standing, abs=3 * np.sqrt(standing / crowd.worlds))
    np.testing.assert_allclose(np.abs(commands[:, 3:]).max(axis=0), [head[0], *head, *[0.005] * 3, *[0.05] * 3], 0.02)
    shifts = read(crowd.sim.engine.per_world("body_ipos")).reshape(crowd.worlds, -1, 3) - model.body_ipos
    expected = {"trunk_base": trunk_com} | dict.fromkeys(
        ("neck", "neck_pitch", "yaw_roll_motion", "jaw_soft"), head_com
    )
    for body in range(model.nbody):
        np.testing.assert_allclose(
            1000 * np.abs(shifts[:, body]).max(axis=0), expected.get(model.body(body).name, 0), 0.02
        )
    weights = dict(zip(crowd.task.reward_terms, read(crowd.episodes.weights) / 0.02, strict=True))
    assert weights == pytest.approx(WEIGHTS | {"action_rate": action_rate, "head_bias": head_bias})


@pytest.fixture(scope="module")
def crowd():
    return make(worlds=768)


def test_twists_are_drawn_in_the_published_shares(crowd):
    crowd.steps = 0
    crowd.reset(seed=1)
    x, y, yaw = read(crowd.task.commands)[:, :3].T
    ahead, turning, free = (x != 0) & (y == 0), (x == 0) & (yaw != 0), y != 0
    assert ahead.mean() == pytest.approx(0.2 * 0.85 * 0.98, abs=0.035)
    assert turning.mean() == pytest.approx(0.15 * 0.98, abs=0.035)
    assert not yaw[ahead].any() and not y[turning].any() and 0.3 < (yaw[turning] > 0).mean() < 0.7
    spans = [(values.min(), values.max()) for values in (x[ahead], abs(yaw[turning]), x[free], y[free], yaw[free])]
    np.testing.assert_allclose(spans, [(0.3, 0.4), (0.4, 1), (-0.4, 0.4), (-0.3, 0.3), (-1, 1)], atol=0.025)


def test_starts_and_the_robot_vary_as_published(crowd):
    sim, model = crowd.sim, crowd.sim.model
    mass = read(sim.engine.per_world("body_mass"))[:, 1] / model.body_mass[1]
    crowd.reset()
    qpos = read(sim.qpos)
    angles = Rotation.from_quat(qpos[:, [4, 5, 6, 3]]).as_euler("xyz")
    feet = [model.geom(f"{side}_foot_collision").id * 3 for side in ("left", "right")]
    left, right = read(sim.engine.per_world("geom_friction"))[:, feet].T
    armature = read(sim.engine.per_world("dof_armature"))[:, 6] / model.dof_armature[6]
    drawn = *qpos[:, :3].T, angles[:, 2], left, armature, mass
    spans = (-0.5, 0.5), (-0.5, 0.5), (0.12, 0.13), (-np.pi, np.pi), (0.7, 1.3), (0.9, 1.1), (0.95, 1.05)
    for values, (low, high) in zip(drawn, spans, strict=True):
        np.testing.assert_allclose([values.min(), values.max()], [low, high], atol=0.015 * (high - low))
    np.testing.assert_allclose(angles[:, :2], 0, atol=1e-6)
    np.testing.assert_array_equal(left, right)
    np.testing.assert_array_equal(qpos[:, 7:], np.tile(sim.home, (crowd.worlds, 1)))
    np.testing.assert_array_equal(read(sim.engine.per_world("body_mass"))[:, 1] / model.body_mass[1], mass)


def events(env, steps):
    """The jump in velocity that follows each step's physics, and whether each of the three commands changed."""
    physics, before, kicks, changes = env.sim.step, [], [], []
    env.sim.step = lambda targets: (physics(targets), before.append(read(env.sim.qvel)))
    for _ in range(steps):
        commands = read(env.task.commands)
        rest(env)
        kicks.append(read(env.sim.qvel) - before[-1])
        changed = read(env.task.commands) != commands
        changes.append([part.any(axis=1) for part in np.split(changed, [3, 7], axis=1)])
    return np.array(kicks), np.array(changes)


def test_pushes_and_commands_keep_their_clocks():
    commands = {"ahead_share": 0, "turning_share": 0, "standing_share": 0}
    kicks, changes = events(make(actuator="pd", worlds=6, max_tilt=np.pi, commands=commands), 420)
    assert not kicks[..., 2:].any() and 0.2 < np.abs(kicks).max() <= 0.3
    happened = kicks.any(axis=2), *changes.transpose(1, 0, 2)
    for flags, (low, high) in zip(happened, [(3, 6), (3, 8), (2, 5), (2, 5)], strict=True):
        gaps = np.concatenate([np.diff(np.flatnonzero(world), prepend=-1) for world in flags.T]) * 0.02
        assert len(gaps) >= 6 and low <= gaps.min() and gaps.max() <= high and np.ptp(gaps) > (high - low) / 3


def test_swapping_the_actuator_keeps_starts_commands_and_pushes():
    settings = {"variation": {"push_seconds": (0.04, 0.1)}, "commands": {"twist_seconds": (0.04, 0.1)}}
    pd, bam = make(actuator="pd", worlds=3, **settings), make(actuator="bam", worlds=5, **settings)
    np.testing.assert_array_equal(read(pd.observations["actor"]), read(bam.observations["actor"])[:3])
    np.testing.assert_array_equal(read(pd.sim.qpos), read(bam.sim.qpos)[:3])
    np.testing.assert_allclose(events(pd, 15)[0], events(bam, 15)[0][:, :3], atol=1e-12)
    np.testing.assert_array_equal(read(pd.task.commands), read(bam.task.commands)[:3])
    assert not np.allclose(read(pd.sim.qpos), read(bam.sim.qpos)[:3], atol=1e-3)


def test_the_gate_is_one_line():
    rates = {}
    for gate in ("normal", "third_column"):
        env = make(actuator="pd", gate=gate, worlds=8, feet={"threshold": 0.1})
        rest(env, 40)
        rates[gate] = read(env.observations["critic"])[:, 68:70].mean()
    assert rates["normal"] == 1 and rates["third_column"] < 0.2


def test_a_mirrored_action_gives_the_mirrored_observation():
    settings = {"actuator": sw.Bam(servo="xl330"), "worlds": 1, "noise": QUIET, "variation": UNVARIED}
    left, right = make(**settings), make(**settings)
    mirrors = left.task.mirrors()

    def mirrored(name, values):
        return values[..., mirrors[name].source] * mirrors[name].sign

    action = np.random.default_rng(0).normal(0, 0.2, 14)
    for _ in range(8):
        left.step(action)
        right.step(mirrored("action", action))
    seen, expected = read(right.observations["critic"])[0], mirrored("critic", read(left.observations["critic"])[0])
    states = np.r_[0:48, 61:76]
    np.testing.assert_allclose(
        seen[states], expected[states], atol=0.03, rtol=0.05
    )  # the links are not quite symmetric
    np.testing.assert_array_equal(mirrored("actor", np.ones(61))[48:], [1, -1, -1, 1, 1, -1, -1, 1, -1, 1, -1, 1, -1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rewards": {"air_tme": 1}}, "did you mean 'air_time'"),
        ({"rewards": {"air_time": [[5, 1]]}}, "start at step 0"),
        ({"rewards": {"air_time": [1, 2]}}, "stages such as"),
        ({"rewards": {"air_time": float("nan")}}, "finite"),
        ({"commands": {"standing_share": 1.5}}, "between 0 and 1"),
        ({"variation": {"push_seconds": (6, 3)}}, "reversed"),
        ({"feet": {"gate": "found"}}, "top-level `gate`"),
        ({"action_scale": [1, 2]}, "each of the 14 joints"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(sw.ServowarpError, match=message):
        make(**settings)


def test_the_terms_that_hold_a_course_match_the_reference():
    weights = {"mean_velocity": 1, "mean_yaw_rate": 1, "standing": 1}
    env = make(rewards=weights, commands={"standing_share": 0.5, "twist_seconds": (0.2, 0.4)}, max_tilt=np.pi)
    mean, stood, random = np.zeros((env.worlds, 3)), 0, np.random.default_rng(0)
    for _ in range(30):
        twist = read(env.task.commands)[:, :3]
        env.step(random.normal(0, 0.2, (env.worlds, 14)))
        qvel, rotation = read(env.sim.qvel), Rotation.from_quat(read(env.sim.qpos)[:, [4, 5, 6, 3]])
        unturned = Rotation.from_euler("z", -rotation.as_euler("ZYX")[:, :1]).apply(qvel[:, :3])
        now = np.column_stack([unturned[:, :2], rotation.apply(qvel[:, 3:6])[:, 2]])
        mean += (now - twist - mean) * 0.02 / np.array([0.25, 0.25, 0.8])
        stands = read(env.sim.feet.in_contact).all(axis=1) & ~twist.any(axis=1)
        expected = np.exp(-np.hypot(*mean[:, :2].T) / 0.15), np.exp(-np.abs(mean[:, 2]) / 0.3), stands
        got = read(env.buffers.terms)[:, [env.task.reward_terms.index(name) for name in weights]]
        np.testing.assert_allclose(got, np.column_stack(expected), **TOLERANCE)
        np.testing.assert_allclose(read(env.observations["critic"])[:, 76:], mean, **TOLERANCE)
        stood += stands.sum()
    assert stood > 0


def test_the_costs_of_flight_and_of_a_crouch_match_the_reference():
    env = make(rewards={"flight": -1, "crouch": -1}, variation={"start_height": (0.02, 0.03)}, max_tilt=np.pi)
    seen, standing = [], env.sim.start.qpos[2]
    for _ in range(40):
        env.step(np.full((env.worlds, 14), 0.4))
        expected = ~read(env.sim.feet.in_contact).any(axis=1), np.maximum(1 - read(env.sim.qpos)[:, 2] / standing, 0)
        seen.append(read(env.buffers.terms)[:, [env.task.reward_terms.index(name) for name in ("flight", "crouch")]])
        np.testing.assert_allclose(seen[-1], np.column_stack(expected), **TOLERANCE)
    assert (np.min(seen, axis=(0, 1)) == 0).all() and (np.max(seen, axis=(0, 1)) > 0.1).all()
    assert "flight" not in make().task.reward_terms


def test_a_resolved_config_survives_json():
    config = VelocityConfig(actuator="bam", gate="found").resolved()
    assert VelocityConfig(**config.model_dump(mode="json")).model_dump_json() == config.model_dump_json()
