"""Finding parameters and their uncertainty. It knows only a `Rollout`."""
