"""All that is settled before a robot's search: the split, the start, the unknowns and the two rollouts."""

from dataclasses import dataclass

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.identification.config import warp_device
from servowarp.identification.holdout import hold_out
from servowarp.identification.playback import Obstacles, Player
from servowarp.identification.robot.config import RobotFitConfig
from servowarp.identification.robot.episodes import Episodes
from servowarp.identification.robot.families import ServoFamily, find_families
from servowarp.identification.robot.space import RobotSpace
from servowarp.identification.robot.start import chosen_setup, gain_factors, starting_setup
from servowarp.identification.robot.unknowns import Unknowns, find_unknowns, load_slots
from servowarp.identification.rollouts.joint_loads import JointLoads
from servowarp.identification.rollouts.joints import JointRollout
from servowarp.identification.rollouts.robot import RobotRollout
from servowarp.sim.config import SimConfig
from servowarp.sim.scene import Scene

ENOUGH_EPISODES = 8  # fewer are cut into stretches, for cross-validation and the ensemble to draw on
SHORTEST_STRETCH = 4.0  # s


@dataclass(frozen=True)
class Prepared:
    episodes: Episodes
    held: np.ndarray
    holdout: str
    """The rule, with `auto` resolved."""
    start: SimConfig
    assumed: list[str]
    obstacles: Obstacles
    gains: np.ndarray | None
    """Each episode's factor on the firmware's gain, where they differ."""
    unknowns: Unknowns
    fast: JointRollout
    exact: RobotRollout


def prepare_fit(episodes: Episodes, config: RobotFitConfig) -> Prepared:
    scene, obstacles = Scene.of(chosen_setup(config)), Obstacles(contacts=config.contacts, limits=config.limits)
    if len(episodes.logs) == 1 and config.holdout.startswith(("auto", "random")):
        episodes = episodes.cut(ENOUGH_EPISODES, SHORTEST_STRETCH)
    held, rule = hold_out(episodes.logs, config.holdout, config.seed, kinds=episodes.moving)
    start, assumed = starting_setup(config, scene, episodes.logs)
    gains, training = gain_factors(config, start, episodes.logs), _training(episodes, held)
    unknowns = _unknowns(config, start, scene, training)
    by_gain = {} if gains is None else {log.kp: gain for log, gain in zip(episodes.logs, gains, strict=True)}
    own_gains = np.array([by_gain[log.kp] for log in training.logs]) if by_gain else None
    fast, exact = _rollouts(config, start, obstacles, training, unknowns, own_gains)
    return Prepared(episodes, held, rule, start, assumed, obstacles, gains, unknowns, fast, exact)


def _training(episodes: Episodes, held: np.ndarray) -> Episodes:
    training = episodes.select(np.flatnonzero(~held & episodes.moving.any(axis=1)))
    if not training.logs:
        raise ServowarpError("no scored joint is told to move in the episodes that are fitted; see --joints, --holdout")
    if len(training.logs) < ENOUGH_EPISODES:
        training = training.cut(-(-ENOUGH_EPISODES // len(training.logs)), SHORTEST_STRETCH)
    return training.select(np.flatnonzero(training.moving.any(axis=1)))


def _unknowns(config: RobotFitConfig, start: SimConfig, scene: Scene, training: Episodes) -> Unknowns:
    families = find_families(start, scene.model, config.model)
    moving = np.array(training.joints)[training.moving.any(axis=0)]
    fitted = [joint for joint in moving.tolist() if any(joint in family.starts for family in families)]
    if not fitted:
        raise ServowarpError(f"only {', '.join(moving)} move in these logs, and no `bam` or `pd` group drives them")
    never_released = all(log.enabled.all() for log in training.logs)
    for family in families:
        if isinstance(family, ServoFamily) and never_released and family.servo.firmware.control == "voltage":
            # With torque always on it cannot be told from back-EMF, which is far larger.
            family.usually_fitted = tuple(name for name in family.usually_fitted if name != "friction_viscous")
    fix = config.fix | ({} if config.delay is None else {"command_delay": config.delay})
    loads = load_slots(start, scene.model, fitted)
    return find_unknowns(families, training.joints, fitted, loads, fix=fix, bound=config.bound, free=config.free)


def _rollouts(
    config: RobotFitConfig,
    start: SimConfig,
    obstacles: Obstacles,
    training: Episodes,
    unknowns: Unknowns,
    gains: np.ndarray | None,
) -> tuple[JointRollout, RobotRollout]:
    """The fast one and the exact one, on the same tracks."""
    space, joints = RobotSpace.keeping(unknowns), training.joints
    point = space.nearest(space.resting)
    setup, driven = space.setup(start, point), space.by_joint(point[None])
    scored = training.moving & np.isin(joints, unknowns.fitted)
    used = np.flatnonzero(scored.any(axis=1))
    logs, scored, gains = [training.logs[i] for i in used], scored[used], None if gains is None else gains[used]
    sim = Player(setup, logs[:1], obstacles).sim
    fast = JointRollout(
        logs,
        sim.timestep,
        scored,
        JointLoads(sim.model, sim.start.qpos, joints, unknowns.sources),
        gains=np.ones(scored.shape) * (1.0 if gains is None else gains[:, None]),
        voltages=np.array([driven[joint][0].voltages[joint] if joint in driven else 1.0 for joint in joints]),
        device=warp_device(config.device),
    )
    exact = RobotRollout(logs, scored, setup, obstacles, fitted=list(driven), sources=unknowns.sources, gains=gains)
    return fast, exact
