import numpy as np

from servowarp.training import TrainConfig

TINY = {
    "iterations": 3,
    "checkpoint_every": 1,
    "env": {"worlds": 4, "engine": "mujoco", "threads": 1, "episode_seconds": 0.2, "curriculum_pace": 1000},
    "ppo": {"rollout_steps": 8, "actor_layers": [16], "critic_layers": [16], "epochs": 1, "minibatches": 2},
}


def tiny(**changes):
    return TrainConfig.load("laptop").changed(TINY).changed(changes)


def weights(checkpoint):
    return np.concatenate([values.numpy().ravel() for values in checkpoint.learner["ppo"]["actor_state_dict"].values()])
