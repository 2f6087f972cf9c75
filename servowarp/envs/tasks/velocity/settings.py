"""The velocity task's settings. The defaults are the recipe of microduck_rl at 29e887ec (Apache-2.0)."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from servowarp.envs.schedule import Staged, StagedShare, StagedSize
from servowarp.envs.task import EnvConfig
from servowarp.settings import NonNegative, Number, Positive, Settings
from servowarp.sim.config import SimConfig
from servowarp.sim.contacts.feet import Feet


def _in_order(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"the range is reversed: write ({pair[1]:g}, {pair[0]:g})")
    return pair


Span = Annotated[tuple[NonNegative, NonNegative], AfterValidator(_in_order)]
PositiveSpan = Annotated[tuple[Positive, Positive], AfterValidator(_in_order)]
Share = Annotated[Number, Field(ge=0, le=1)]


class Noise(Settings):
    """The errors in the actor's observations. Sizes are ± and uniform."""

    angular_velocity: NonNegative = 0.03
    gravity: NonNegative = 0.01
    joint_position: NonNegative = 0.001
    joint_velocity: NonNegative = 0.25
    imu_tilt: NonNegative = math.radians(6)
    """rad at most, about a random axis, once per world."""
    imu_lag_share: Share = 0.5
    """The chance that the IMU is a control step late, redrawn every 64 steps."""
    joint_velocity_lag: bool = True
    """Joint velocities are a control step late."""
    encoder_bias: NonNegative = 0.015
    """rad, each episode: added to the reading and taken off the target."""


class Commands(Settings):
    fixed: tuple[Number, Number, Number] | None = None
    """x and y in m/s and yaw in rad/s for every world, in place of a drawn twist."""
    twist: tuple[NonNegative, NonNegative, NonNegative] = (0.4, 0.3, 1.0)
    """± x, y and yaw."""
    twist_seconds: PositiveSpan = (3.0, 8.0)
    ahead_share: Share = 0.2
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
    pose_seconds: PositiveSpan = (2.0, 5.0)
    """Between draws of the head command, and of the body command."""
    head_pitch: StagedSize = ((0, 0.05), (12_000, 0.17), (24_000, 0.39), (36_000, 0.72), (48_000, 1.1))
    head_yaw: StagedSize = ((0, 0.07), (12_000, 0.21), (24_000, 0.49), (36_000, 0.91), (48_000, 1.4))
    head_roll: StagedSize = ((0, 0.015), (12_000, 0.047), (24_000, 0.11), (36_000, 0.2), (48_000, 0.31))
    body_shift: NonNegative = 0.005
    body_turn: NonNegative = 0.05


class Rewards(Settings):
    """Weights per second, in the order of the kernel's terms."""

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


class Variation(Settings):
    """Drawn each episode, unless said. Single sizes are ±."""

    start_xy: NonNegative = 0.5
    start_yaw: NonNegative = math.pi
    start_height: Span = (0.0, 0.01)
    trunk_com: StagedSize = ((0, 0.003), (12_000, 0.005), (24_000, 0.01), (36_000, 0.015))
    head_com: StagedSize = ((0, 0.003), (12_000, 0.005), (24_000, 0.01))
    foot_friction: PositiveSpan = (0.7, 1.3)
    armature: PositiveSpan = (0.9, 1.1)
    """For every actuator group that has no `armature_scale` of its own."""
    trunk_mass: PositiveSpan = (0.95, 1.05)
    """Log-uniform, once per world."""
    push: NonNegative = 0.3
    """m/s added in x and y."""
    push_seconds: PositiveSpan = (3.0, 6.0)


class VelocitySettings(EnvConfig):
    """The fields of `VelocityConfig`, which are all that the task's kernels need of it."""

    actuator: Annotated[Any, SimConfig.model_fields["actuator"]] = "bam"
    gate: Literal["normal", "found", "magnitude", "third_column"] = "normal"
    """What counts as foot contact, for rewards and the critic."""
    feet: Feet | None = Feet(threshold=0.0, debounce_steps=0)
    """The gate's threshold and debounce."""
    max_tilt: Annotated[Positive, Field(le=math.pi)] = math.radians(70)
    """rad. Past it the episode ends in a fall."""
    swing_seconds: Span = (0.125, 0.3)
    """A foot earns the air-time reward while it has been up for this long."""
    noise: Noise = Noise()
    commands: Commands = Commands()
    rewards: Rewards = Rewards()
    variation: Variation = Variation()

    @model_validator(mode="after")
    def _check_feet(self) -> Self:
        if self.feet is None or self.feet.names or self.feet.gate not in ("normal", self.gate):
            raise ValueError("feet: give only threshold and debounce_steps here; the top-level `gate` picks the gate")
        return self
