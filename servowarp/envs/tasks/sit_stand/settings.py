"""The sit-stand task's settings. The defaults are the recipe of microduck_rl at 99e01db (Apache-2.0)."""

import math

from servowarp.envs.schedule import Staged, StagedSize
from servowarp.envs.terms import settings
from servowarp.envs.terms.settings import HeadCommands, Per, PositiveSpan, Share
from servowarp.settings import NonNegative, Positive, Settings


class Commands(HeadCommands):
    hold_seconds: PositiveSpan = (3.5, 6.5)
    """Between draws of the posture."""
    alternate: bool = False
    """Always ask for the other posture, in place of a draw at even odds."""
    change_seconds: Positive = 2.0
    """That the hidden target takes from one posture to the other."""
    by_crouch: bool = False
    """The hidden target passes through `parts.crouch_pose`, in place of a straight line between the postures."""


class Noise(settings.Noise):
    encoder_bias_per: Per = "world"


class Variation(settings.Variation):
    foot_friction_per: Per = "world"
    push: StagedSize = ((0, 0.0), (24_000, 0.05), (36_000, 0.1), (48_000, 0.2), (60_000, 0.3))
    start_tilt: NonNegative = math.radians(8)
    """Of roll, and of pitch."""
    seated_share: Share = 0.5
    midway_share: Share = 0.0
    """Of the other starts: on the hidden target's way, between standing and the crouch, or half way down."""
    seated_noise: NonNegative = 0.1
    """rad, Gaussian, on every joint of a seated start."""
    seated_height: settings.Span = (0.0, 0.015)
    """m over `parts.sit_height`. A standing start is `start_height` over 5 mm below `parts.stand_height`."""


class Rewards(Settings):
    """Weights per second."""

    leg_pose: Staged = 4.0
    leg_error: Staged = -1.0
    head_tracking: Staged = 0.75
    height_wide: Staged = 1.0
    height_narrow: Staged = 1.0
    height_error: Staged = -6.0
    rising: Staged = 0.75
    dropping_fast: Staged = ((0, -10.0), (12_000, -20.0))
    rising_fast: Staged = ((0, 0.0), (36_000, -5.0), (60_000, -10.0))
    vertical_shock: Staged = -0.05
    upright: Staged = 2.5
    upright_when_high: Staged = 1.5
    stillness: Staged = 2.0
    all_at_once: Staged = 3.0
    action_rate: Staged = ((0, -0.1), (12_000, -0.2), (18_000, -0.4), (24_000, -0.6), (30_000, -0.8), (36_000, -1.0))
    torque_rate: Staged = ((0, 0.0), (18_000, -0.0005), (30_000, -0.001))
    trunk_rotation: Staged = -0.05
    angular_momentum: Staged = -0.02
    joint_limits: Staged = -1.0
    self_collision: Staged = -1.0
    # The recipe has neither. Without them a short training ends with a duck that stays seated, or leans on its head.
    head_on_floor: Staged = 0.0
    off_balance: Staged = 0.0
