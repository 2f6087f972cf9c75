"""A policy of Microduck's recipe, run in the velocity task itself, with its sensor model and its rewards."""

from typing import Any

import numpy as np

from servowarp.envs.env import Env
from servowarp.envs.episodes import DIVERGED, RUNNING
from servowarp.envs.tasks.velocity import robot
from servowarp.envs.tasks.velocity.config import VelocityConfig
from servowarp.envs.tasks.velocity.observations import ACTOR_SIZE, COMMAND
from servowarp.envs.tasks.velocity.settings import Commands, Noise, Variation
from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.policies.contract import KINDS, Term
from servowarp.policies.metadata import recipe_contract
from servowarp.policies.policy import Policy
from servowarp.policies.walker import Twist, Walker
from servowarp.sim.config import SimConfig
from servowarp.sim.contacts.feet import Feet
from servowarp.sim.scene import Scene

_ROUNDING = 1e-3  # rad; mjlab writes three decimals
_STILL: dict[str, Any] = dict.fromkeys(("head_pitch", "head_yaw", "head_roll", "body_shift", "body_turn"), 0.0)
# The lag of joint velocities stays: it is how the robot measures them.
_QUIET = Noise().replace(**dict.fromkeys(Noise.model_fields.keys() - {"joint_velocity_lag"}, 0.0))
_NOMINAL = Variation(trunk_com=0, head_com=0, foot_friction=(1, 1), armature=(1, 1), trunk_mass=(1, 1), push=0)


def suits_task(policy: Policy, setup: SimConfig) -> bool:
    """The robot has all that the task names, and the task observes and acts as the policy's contract says."""
    contract = policy._contract
    if policy._given.table() or contract.joint_names != robot.JOINT_NAMES:
        return False
    with naming(setup.robot):
        spec = setup.load_spec()
    try:
        robot.add_sensors(spec)
    except ServowarpError:
        return False
    if policy._exporter in ("servowarp 0.1", "unknown"):
        return True
    scene, names, recipe = Scene.of(setup), contract.observations or (), recipe_contract()
    home = [scene.start.joint(name).qpos[0] for name in robot.JOINT_NAMES if spec.joint(name)]
    pose: Any = contract.default_pose
    terms = [contract.terms.get(name, Term()) for name in names]
    return (
        policy._network.size == ACTOR_SIZE
        and [KINDS.get(name) for name in names[:6]] == list(recipe.observations or ())[:6]
        and all(set(term.scale) == {1} and not term.clip and term.history in (None, 1) for term in terms)
        and bool(np.all(np.array(contract.action_scale) == 1))
        and np.shape(pose) == np.shape(home)
        and np.allclose(pose, home, atol=_ROUNDING)
        and (contract.rate in (None, recipe.rate) or setup.substeps is not None)
    )


class TaskWalker(Walker):
    """The recipe's noise, pushes, rewards and first curriculum stage, whatever the policy was trained on."""

    def __init__(
        self, setup: SimConfig, policy: Policy, command: Twist | None, duration: float, calm: bool, feet: Feet | None
    ) -> None:
        given = {key: getattr(setup, key) for key in setup.model_fields_set - {"feet"}}
        given |= {"commands": Commands(fixed=command), "episode_seconds": duration, "curriculum_pace": 0}
        if calm:
            given |= {"commands": Commands(fixed=command, **_STILL), "noise": _QUIET, "variation": _NOMINAL}
        if feet:
            given["feet"] = feet.replace(names=None, gate="normal")
        self._env, self._policy = Env(VelocityConfig(**given)), policy
        policy.reset()
        super().__init__(self._env.sim, duration)

    @property
    def command(self) -> np.ndarray:
        return self._env.observations["critic"].numpy()[:, COMMAND : COMMAND + 3].astype(float)

    @property
    def reward(self) -> np.ndarray:
        return self._env.episodes.reward.numpy()

    def step(self) -> None:
        env = self._env
        env.step(self._policy.act(env.observations["actor"]))
        ending = env.episodes.ending.numpy()
        self._policy.reset(ending != RUNNING)
        self._end(ending != RUNNING, ending > DIVERGED, ending == DIVERGED, env.episodes.overflowed.numpy())
