"""The ground-pick task: every 4 s, bring the beak near the floor, pointing down, and stand again."""

from pathlib import Path
from typing import Annotated, Any, Literal

import mujoco

from servowarp.envs.task import EnvConfig, Success
from servowarp.envs.tasks.ground_pick import cycle
from servowarp.envs.tasks.ground_pick import rewards as own
from servowarp.envs.tasks.ground_pick.settings import Noise, Rewards, Variation
from servowarp.envs.tasks.ground_pick.success import PicksAndStands
from servowarp.envs.terms import events, floor, observations, rewards
from servowarp.envs.terms.base import Term, Terms, signs
from servowarp.envs.terms.robot import Robot
from servowarp.envs.terms.task import LeggedConfig
from servowarp.sim.sim import Sim


class GroundPickConfig(LeggedConfig):
    task: Literal["ground_pick"] = "ground_pick"
    robot: Annotated[str | Path, EnvConfig.model_fields["robot"]] = floor.GROUND_ROBOT
    noise: Noise = Noise()
    variation: Variation = Variation()
    rewards: Rewards = Rewards()

    def terms(self, robot: Robot) -> Terms:
        head, (feet_flat, landing) = own.make_head(robot), own.soles(robot)
        return Terms(
            observations={
                **observations.proprioception(robot),
                "phase": observations.command(0, signs(1, 1), period=cycle.PERIOD, order="cos_sin"),
                "unused": observations.command(2, signs(1), kind="constant", size=1),
                **observations.pose_commands(robot),
            },
            privileged={
                "linear_velocity": observations.linear_velocity(),
                "air_time": observations.air_times(robot),
                "contact": observations.contacts(robot),
                "force": observations.net_forces(robot),
            },
            rewards={
                "beak_height": Term(own.beak_height, head),
                "beak_direction": Term(own.beak_direction, head),
                "beak_path": Term(own.beak_path, head),
                "legs_home": Term(own.legs_home),
                "head_home": Term(own.head_home),
                "upright_on_return": Term(own.upright_on_return),
                "upright": rewards.upright(variance=0.2),
                "feet_down": Term(own.feet_down),
                "feet_flat": feet_flat,
                "head_speed": Term(own.head_speed),
                "head_on_floor": floor.head_on_floor(robot, free=1.0),
                "landing": landing,
                "action_rate": Term(rewards.action_rate),
                "head_action_rate": Term(own.head_action_rate),
                "torque": Term(own.torque),
                "trunk_rotation": Term(rewards.trunk_rotation),
                "angular_momentum": rewards.angular_momentum(robot),
                "joint_limits": rewards.joint_limits(robot),
                "self_collision": rewards.self_collision(robot),
            },
            failures={"fell": events.fall(robot, self.max_tilt, least_height=0)},
            commands={"phase": Term(cycle.command)},
            events={"push": events.push(robot, self.variation), "load": cycle.load(robot, self.variation.beak_load)},
            starts={"scatter": events.scatter(robot, self.variation)},
        )

    def edit_spec(self, spec: mujoco.MjSpec) -> None:
        floor.require(self.anatomy, self.task, ("head", "head_links", "beak"))
        floor.require_collider(self.anatomy, self.task, cycle.beak_body(self.anatomy).id)
        super().edit_spec(spec)
        cycle.add_sensors(spec, self.anatomy)

    def success(self, sim: Sim, task: Any) -> Success:
        return PicksAndStands(sim, self.anatomy, task.commands)
