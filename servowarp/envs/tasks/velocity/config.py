"""The velocity task: follow a commanded twist, and with a head, a commanded pose of it."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from servowarp.envs.tasks.velocity import gait, twist
from servowarp.envs.tasks.velocity.settings import Commands, Rewards
from servowarp.envs.terms import commands, events, observations, rewards
from servowarp.envs.terms.base import Term, Terms
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.settings import HEAD_AT_REST, Noise, Span, Variation
from servowarp.envs.terms.task import LeggedConfig

# A pickled config of release 0.1 looks for its parts here.
__all__ = ["Commands", "Noise", "Rewards", "Variation", "VelocityConfig"]


class VelocityConfig(LeggedConfig):
    follows_twist: ClassVar[bool] = True

    task: Literal["velocity"] = "velocity"
    swing_seconds: Span = (0.125, 0.3)
    """A foot earns the air-time reward while it has been up for this long."""
    commands: Commands = Commands()
    rewards: Rewards = Rewards()

    def terms(self, robot: Robot) -> Terms:
        given, has_head = self.commands, bool(robot.anatomy.head)
        holds_course = self.in_use("mean_velocity", "mean_yaw_rate", "standing")
        foot_clearance, swing_height = gait.swing(robot)
        mean_velocity, mean_yaw_rate, mean_errors = twist.running_means(robot)
        head_commands = {
            "head": commands.head_pose(robot, given),
            "body": commands.body_pose(robot, given.pose_seconds, given.body_shift, given.body_turn),
        }
        head_rewards = {"head_tracking": Term(rewards.head_tracking), "head_bias": gait.head_bias(robot)}
        course = {"mean_velocity": mean_velocity, "mean_yaw_rate": mean_yaw_rate, "standing": Term(gait.standing)}
        carriage = {"flight": Term(gait.flight), "crouch": gait.crouch(robot)}
        return Terms(
            observations={
                **observations.proprioception(robot),
                "command": observations.command(0, twist.MIRROR),
                **observations.pose_commands(robot),
            },
            privileged={
                "linear_velocity": observations.linear_velocity(),
                "foot_height": observations.foot_heights(robot),
                "air_time": observations.air_times(robot),
                "contact": observations.contacts(robot),
                "force": observations.contact_forces(robot),
                **({"mean_errors": mean_errors} if holds_course else {}),
            },
            rewards={
                "linear_velocity": Term(twist.linear_velocity),
                "angular_velocity": Term(twist.angular_velocity),
                "upright": rewards.upright(variance=0.05),
                **(head_rewards if has_head else {}),
                "leg_pose": gait.leg_pose(robot),
                "air_time": gait.air_time(robot, self.swing_seconds),
                "foot_clearance": foot_clearance,
                "swing_height": swing_height,
                "foot_slip": Term(gait.foot_slip),
                **(course if holds_course else {}),
                **(carriage if self.in_use(*carriage) else {}),
                "trunk_rotation": Term(rewards.trunk_rotation),
                "self_collision": rewards.self_collision(robot, most=1),
                "joint_limits": rewards.joint_limits(robot),
                "angular_momentum": rewards.angular_momentum(robot),
                "action_rate": Term(rewards.action_rate),
            },
            failures={"fell": events.fall(robot, self.max_tilt, robot.anatomy.fall_height)},
            commands={"twist": twist.command(robot, given), **(head_commands if has_head else {})},
            events={"push": events.push(robot, self.variation)},
            starts={"scatter": events.scatter(robot, self.variation)},
        )

    def _hulls(self) -> Sequence[str] | None:
        return self.anatomy.parts.hulls

    def for_evaluation(self, command: tuple[float, float, float] | None, calm: bool) -> Self:
        at_rest = HEAD_AT_REST | {"body_shift": 0.0, "body_turn": 0.0} if calm else {}
        return super().for_evaluation(command, calm).replace(commands=self.commands.replace(fixed=command, **at_rest))
