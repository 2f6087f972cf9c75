"""The ground-pick task's settings. The defaults are the recipe of microduck_rl at d227438 (Apache-2.0)."""

from typing import Annotated

from pydantic import Field

from servowarp.envs.schedule import Staged, StagedSize
from servowarp.envs.terms import settings
from servowarp.envs.terms.settings import Per, Share, Span
from servowarp.settings import Integer, Settings


class Noise(settings.Noise):
    imu_lag_share: Share = 0.75
    imu_lag_steps: Annotated[Integer, Field(ge=1, le=64)] = 3
    encoder_bias_per: Per = "world"


class Variation(settings.Variation):
    trunk_com: StagedSize = ((0, 0.003), (12_000, 0.005), (24_000, 0.01), (36_000, 0.015), (48_000, 0.02))
    foot_friction_per: Per = "world"
    push: StagedSize = 0.15
    beak_load: Span = (0.0, 0.0)
    """kg that hang from the beak once it has picked. The recipe means 0.01 to 0.04, and as published applies none."""


class Rewards(Settings):
    """Weights per second."""

    beak_height: Staged = 3.0
    beak_direction: Staged = 2.0
    beak_path: Staged = 0.0
    """Not the recipe's, whose term for the height is flat until the beak is half way down."""
    legs_home: Staged = 6.0
    head_home: Staged = 6.0
    upright_on_return: Staged = 4.0
    upright: Staged = 0.2
    feet_down: Staged = 3.0
    feet_flat: Staged = -2.0
    head_speed: Staged = -0.1
    head_on_floor: Staged = -2.0
    landing: Staged = -0.00001
    action_rate: Staged = ((0, -0.8), (6_000, -1.5), (12_000, -2.0))
    head_action_rate: Staged = -1.0
    torque: Staged = -0.005
    trunk_rotation: Staged = -0.05
    angular_momentum: Staged = -0.02
    joint_limits: Staged = -1.0
    self_collision: Staged = -1.0
