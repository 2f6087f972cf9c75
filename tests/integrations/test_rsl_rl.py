import pytest

from tests.envs.helpers import make

torch = pytest.importorskip("torch")
pytest.importorskip("rsl_rl")

from rsl_rl.runners import OnPolicyRunner  # noqa: E402

from servowarp.integrations.rsl_rl import RslRlEnv, mirror_batch  # noqa: E402
from servowarp.training import Ppo, compare  # noqa: E402
from servowarp.training.learner import runner_config  # noqa: E402

SMALL = Ppo(actor_layers=[8], critic_layers=[8], rollout_steps=6, epochs=1, minibatches=2, initial_std=0.1)


@pytest.mark.parametrize("in_place", [False, True])
def test_staggered_starts_reach_the_environment(in_place):
    view = RslRlEnv(make())
    lengths = torch.tensor([999, 997, 0, 998])
    if in_place:
        view.episode_length_buf[:] = lengths
    else:
        view.episode_length_buf = lengths
    time_outs = [view.step(torch.zeros(4, 14))[3]["time_outs"].nonzero().ravel().tolist() for _ in range(4)]
    assert time_outs == [[0], [3], [1], []]
    assert view.episode_length_buf.tolist() == [3, 1, 4, 2]


def test_only_time_outs_bootstrap():
    view = RslRlEnv(make())
    ppo = OnPolicyRunner(view, runner_config(SMALL)).alg
    view.episode_length_buf = torch.tensor([999, 0, 0, 999])
    view.env.sim.qpos.numpy()[[1, 3], 2:7] = 0.5, 0, 1, 0, 0
    with torch.inference_mode():
        before = view.get_observations()
        kept = before.clone()
        observations, rewards, dones, extras = view.step(ppo.act(before))
        ppo.process_env_step(observations, rewards, dones, extras)
    assert dones.tolist() == [True, True, False, True]
    bonus = 0.99 * ppo.storage.values[0, :, 0] * torch.tensor([1, 0, 0, 0])
    assert bonus[0] != 0
    torch.testing.assert_close(ppo.storage.rewards[0, :, 0], rewards + bonus)
    assert torch.equal(ppo.storage.observations[0]["actor"], kept["actor"])


def test_the_stock_runner_trains_and_its_logs_can_be_compared(tmp_path):
    view = RslRlEnv(make(episode_seconds=0.1))
    runner = OnPolicyRunner(view, runner_config(SMALL) | {"save_interval": 10}, log_dir=str(tmp_path))
    runner.logger.git_status_repos.clear()
    runner.learn(2, init_at_random_ep_len=True)
    runner.logger.writer.close()
    side = compare({"stock": tmp_path}).results["sides"]["stock"]
    assert side["iterations"] == [2] and side["terminations"]["time_out"]["mean"] == 1
    assert len(side["terms"]) == 15 and side["final_reward"]["mean"] > 0


def test_mirroring_twice_changes_nothing():
    view = RslRlEnv(make())
    actions = torch.randn(4, 14)
    observations = view.step(actions)[0]
    once = mirror_batch(view, observations, actions)
    twice = mirror_batch(view, once[0][4:], once[1][4:])
    assert torch.equal(twice[0]["critic"][4:], observations["critic"]) and torch.equal(twice[1][4:], actions)
    assert not torch.equal(once[1][4:], actions)
