"""The velocity task's settings. The defaults are the recipe of microduck_rl at 29e887ec (Apache-2.0)."""

from servowarp.envs.schedule import Staged, StagedShare
from servowarp.envs.terms.settings import HeadCommands, PositiveSpan, Share, Span
from servowarp.settings import NonNegative, Number, Settings


class Commands(HeadCommands):
    fixed: tuple[Number, Number, Number] | None = None
    """x and y in m/s and yaw in rad/s for every world, in place of a drawn twist."""
    twist: tuple[NonNegative, NonNegative, NonNegative] = (0.4, 0.3, 1.0)
    """± x, y and yaw."""
    twist_seconds: PositiveSpan = (3.0, 8.0)
    ahead_share: StagedShare = 0.2
    ahead_speed: NonNegative = 0.3
    """m/s at least, for those that go straight ahead."""
    turning_share: Share = 0.15
    turning_rate: Span = (0.4, 1.0)
    standing_share: StagedShare = (
        (0, 0.02),
        (12_000, 0.05),
        (18_000, 0.1),
        (24_000, 0.15),
        (36_000, 0.2),
        (48_000, 0.25),
    )
    body_shift: NonNegative = 0.005
    body_turn: NonNegative = 0.05


class Rewards(Settings):
    """Weights per second. The head's two need `parts.head`."""

    linear_velocity: Staged = 2.0
    angular_velocity: Staged = 2.0
    upright: Staged = 2.0
    head_tracking: Staged = 2.0
    head_bias: Staged = ((0, 0.0), (14_400, 1.0), (24_000, 2.0), (36_000, 3.0))
    leg_pose: Staged = 1.0
    air_time: Staged = 3.0
    foot_clearance: Staged = -2.0
    swing_height: Staged = -0.25
    foot_slip: Staged = -0.1
    trunk_rotation: Staged = -0.05
    self_collision: Staged = -1.0
    joint_limits: Staged = -1.0
    angular_momentum: Staged = -0.02
    action_rate: Staged = ((0, -0.1), (12_000, -0.2), (18_000, -0.4), (24_000, -0.6), (30_000, -0.8), (36_000, -1.0))
    # The recipe has none of these three. With a weight on any, the critic also sees the two running means.
    mean_velocity: Staged = 0.0
    mean_yaw_rate: Staged = 0.0
    standing: Staged = 0.0
    # Nor these two costs.
    flight: Staged = 0.0
    crouch: Staged = 0.0
