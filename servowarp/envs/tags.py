"""The names of logged metrics, after those of rsl_rl, mjlab and Isaac Lab."""

REWARD_TAG = "Training/mean_reward"
LENGTH_TAG = "Training/mean_episode_length"
STEPS_TAG = "Performance/total_steps"
TERM_TAG = "Episode_Reward/"
ENDING_TAG = "Episode_Termination/"
