"""The sit-stand task: take the commanded posture, slowly, and hold it."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import mujoco

from servowarp.envs.schedule import StagedSize
from servowarp.envs.task import EnvConfig, Success
from servowarp.envs.tasks.sit_stand import posture
from servowarp.envs.tasks.sit_stand import rewards as own
from servowarp.envs.tasks.sit_stand.settings import Commands, Noise, Rewards, Variation
from servowarp.envs.tasks.sit_stand.success import HoldsBothPostures
from servowarp.envs.terms import commands, events, floor, observations, rewards
from servowarp.envs.terms.base import Term, Terms, signs
from servowarp.envs.terms.robot import OBJECT, SENSOR, Robot
from servowarp.envs.terms.settings import HEAD_AT_REST
from servowarp.envs.terms.state import tilt_cosine
from servowarp.envs.terms.task import FALL_TILT, LeggedConfig, Tilt
from servowarp.errors import ServowarpError
from servowarp.sim.sim import Sim


class SitStandConfig(LeggedConfig):
    task: Literal["sit_stand"] = "sit_stand"
    robot: Annotated[str | Path, EnvConfig.model_fields["robot"]] = floor.GROUND_ROBOT
    episode_seconds: Annotated[float, EnvConfig.model_fields["episode_seconds"]] = 12.0
    max_tilt: Tilt = math.pi
    max_height_error: StagedSize = 0.0
    """m from the hidden target's height, past which an episode ends. 0 is off."""
    commands: Commands = Commands()
    noise: Noise = Noise()
    variation: Variation = Variation()
    rewards: Rewards = Rewards()

    def terms(self, robot: Robot) -> Terms:
        target = posture.make_posture(robot, self.commands.by_crouch)
        return Terms(
            observations={
                **observations.proprioception(robot),
                "command": observations.command(0, signs(1, 1, 1)),
                **observations.pose_commands(robot),
            },
            privileged={
                "linear_velocity": observations.linear_velocity(),
                "air_time": observations.air_times(robot),
                "contact": observations.contacts(robot),
                "force": observations.net_forces(robot),
            },
            rewards={
                "leg_pose": Term(own.leg_pose, target),
                "leg_error": Term(own.leg_error, target),
                "head_tracking": Term(rewards.head_tracking),
                "height_wide": Term(own.height_wide, target),
                "height_narrow": Term(own.height_narrow, target),
                "height_error": Term(own.height_distance, target),
                "rising": Term(own.rising, target),
                "dropping_fast": Term(own.dropping_fast),
                "rising_fast": Term(own.rising_fast),
                "vertical_shock": own.vertical_shock(robot),
                "upright": Term(tilt_cosine),
                "upright_when_high": Term(own.upright_when_high, target),
                "stillness": Term(own.stillness, target),
                "all_at_once": Term(own.all_at_once, target),
                "action_rate": Term(rewards.action_rate),
                "torque_rate": own.torque_rate(robot),
                "trunk_rotation": Term(rewards.trunk_rotation),
                "angular_momentum": rewards.angular_momentum(robot),
                "joint_limits": rewards.joint_limits(robot),
                "self_collision": rewards.self_collision(robot),
                "head_on_floor": floor.head_on_floor(robot, free=0.0),
                "off_balance": own.off_balance(robot),
            },
            failures={
                "fell": events.fall(robot, self.max_tilt, least_height=0),
                "strayed": posture.strayed(robot, target, self.max_height_error),
            },
            commands={
                "posture": posture.command(robot, target, self.commands),
                "head": commands.head_pose(robot, self.commands),
            },
            events={"push": events.push(robot, self.variation)},
            starts={"scatter": events.scatter(robot, self.variation), "posture": posture.start(target, self.variation)},
        )

    def edit_spec(self, spec: mujoco.MjSpec) -> None:
        anatomy, parts = self.anatomy, self.anatomy.parts
        floor.require(anatomy, self.task, ("head", "head_links", "sit_pose", "sit_height", "stand_height"))
        floor.require_collider(anatomy, self.task, anatomy.scene.model.body(anatomy.trunk).id)
        if (parts.sit_height or 0) >= (parts.stand_height or 0):
            raise ServowarpError("parts.sit_height must be below parts.stand_height")
        if self.commands.by_crouch:
            floor.require(anatomy, "commands.by_crouch", ("crouch_pose", "crouch_height"))
            if not (parts.sit_height or 0) < (parts.crouch_height or 0) < (parts.stand_height or 0):
                raise ServowarpError("parts.crouch_height must lie between parts.sit_height and parts.stand_height")
        super().edit_spec(spec)
        floor.add_floor_sensors(spec, anatomy)
        floor.add_head_sensor(spec, anatomy)
        whole = {"objtype": OBJECT.mjOBJ_BODY, "objname": anatomy.root}
        spec.add_sensor(name="task_centre_of_mass", type=SENSOR.mjSENS_SUBTREECOM, **whole)

    def for_evaluation(self, command: tuple[float, float, float] | None, calm: bool) -> Self:
        asked = self.commands.replace(alternate=True, **HEAD_AT_REST if calm else {})
        evaluated = super().for_evaluation(command, calm)
        starts = evaluated.variation.replace(midway_share=0.0)
        return evaluated.replace(commands=asked, variation=starts, max_tilt=FALL_TILT, max_height_error=0.0)

    def success(self, sim: Sim, task: Any) -> Success:
        return HoldsBothPostures(sim, self.anatomy, task.commands)
