"""Fit a robot's drives to its own logs, and score the result in `Sim` beside the baselines."""

import time
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.identification.config import warp_device
from servowarp.identification.holdout import hold_out
from servowarp.identification.robot import native, search
from servowarp.identification.robot.collisions import count_obstacles
from servowarp.identification.robot.config import RobotFitConfig
from servowarp.identification.robot.episodes import Episodes
from servowarp.identification.robot.families import ServoFamily, find_families
from servowarp.identification.robot.findings import Findings
from servowarp.identification.robot.overlays import by_episode, overlays
from servowarp.identification.robot.playback import Obstacles, Player
from servowarp.identification.robot.scoring import Baselines, Motion, Scorer, simulate
from servowarp.identification.robot.space import RobotSpace
from servowarp.identification.robot.start import chosen_setup, gain_factors, starting_setup
from servowarp.identification.robot.unknowns import Unknowns, find_unknowns, load_slots
from servowarp.identification.rollouts.joint_loads import JointLoads
from servowarp.identification.rollouts.joints import JointRollout
from servowarp.identification.rollouts.robot import RobotRollout
from servowarp.identification.search.problem import Problem
from servowarp.progress import Progress, silent
from servowarp.results import RobotFitResult, library_versions
from servowarp.sim.config import SimConfig
from servowarp.sim.scene import Scene

ENOUGH_EPISODES = 8  # fewer are cut into stretches, for cross-validation and the ensemble to draw on
SHORTEST_STRETCH = 4.0  # s


def fit_robot(config: RobotFitConfig, progress: Progress = silent) -> RobotFitResult:
    """Fit the servos or PD drives of a robot to its logs. Ctrl-C during the ensemble only cuts that short."""
    started = time.perf_counter()
    scene = Scene.of(chosen_setup(config))
    progress("reading", 0.0)
    return fit_episodes(Episodes.read(config.logs, config.reading, scene, config.joints), config, progress, started)


def fit_episodes(
    episodes: Episodes, config: RobotFitConfig, progress: Progress = silent, started: float | None = None
) -> RobotFitResult:
    """`fit_robot`, for logs that are already in memory."""
    started, scene = started or time.perf_counter(), Scene.of(chosen_setup(config))
    described, obstacles = episodes.describe(scene.model), Obstacles(contacts=config.contacts, limits=config.limits)
    if len(episodes.logs) == 1 and config.holdout == "auto":
        episodes = episodes.cut(ENOUGH_EPISODES, SHORTEST_STRETCH)
    held, rule = hold_out(episodes.logs, config.holdout, config.seed, kinds=episodes.moving)
    start, assumed = starting_setup(config, scene, episodes.logs)
    gains = gain_factors(config, start, episodes.logs)

    training = _training(episodes, held)
    unknowns = _unknowns(config, start, scene, training)
    own_gains = None if gains is None else np.array([gains[_place(log, episodes)] for log in training.logs])
    fast, exact = _rollouts(config, start, obstacles, training, unknowns, own_gains)
    history = []

    def note(problem: search.RobotProblem, point: np.ndarray, stage: str) -> None:
        history.append({"stage": stage, "wall_s": time.perf_counter() - started, "fast_mae_rad": problem.error(point)})

    progress("shared parameters", 0.1)
    problem = Problem(RobotSpace.keeping(unknowns), fast)
    point = search.fit_shared(problem, config.seed)
    note(problem, point, "shared")
    progress("each joint's own, zeros and masses", 0.2)
    problem, point = search.fit_options(problem, point, search.load_deviations(problem, point))
    note(problem, point, "options")
    progress("polishing in Sim", 0.35)
    problem, point = search.polish(problem, exact, point)
    note(problem, point, "polished")
    found = Findings(problem, point)
    found.resample(config.ensemble, config.seed, lambda what, done: progress(what, 0.5 + 0.3 * done))

    progress("scoring in Sim", 0.8)
    space, logs, parts = problem.space, episodes.logs, {"train_": ~held, "holdout_": held}
    setup = space.setup(start, point, found.members).replace(**space.corrections(start, point))
    scorer, motion = Scorer(episodes), simulate(setup, logs, obstacles, gains)
    robot = scorer.errors(motion, parts)
    for name, own in robot["joints"].items():
        own |= {"moves": scorer.moves[episodes.joints.index(name)]} | found.of_joint(name)
    progress("baselines", 0.85)
    baselines = Baselines(scorer, ~held, start, obstacles, gains)
    baselines.set_unfitted(start)
    progress("native actuators", 0.92)
    exported, native_motion = _native(setup, problem, point, episodes, obstacles)

    about = {"timestep": start.timestep, "holdout": rule, "train_logs": int((~held).sum())}
    about |= {"holdout_logs": int(held.sum()), "synthetic": any(log.synthetic for log in logs), "seed": config.seed}
    resolved = config.replace(holdout=rule, logs=[path.absolute() for path in config.logs]).with_absolute_paths()
    return RobotFitResult(
        "fit --robot",
        resolved.model_dump(mode="json", include=resolved.model_fields_set),
        {
            "robot": robot | {"baselines": baselines.errors(parts)},
            "native": exported | scorer.errors(native_motion, parts),
            "setup": setup.model_dump(mode="json", exclude_none=True),
            "about": about | {"servowarp": library_versions()["servowarp"]},
            **found.describe(assumed, has_several_gains=gains is not None),
            "log": described,
            "obstacles": obstacles.model_dump() | count_obstacles(setup, logs),
            "episodes": by_episode(scorer, motion, held),
            "overlays": overlays(scorer, {"robot": motion} | baselines.motions, held),
            "device": str(fast.device),
            "seconds": time.perf_counter() - started,
            "history": history,
        },
    )


def _place(log: Any, episodes: Episodes) -> int:
    return next(index for index, other in enumerate(episodes.logs) if other.kp == log.kp)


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
    loads = load_slots(scene.model, fitted)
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
    scored = training.moving & np.isin(joints, [slot.owner for slot in unknowns.slots if slot.family])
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


def _native(
    setup: SimConfig, problem: search.RobotProblem, point: np.ndarray, episodes: Episodes, obstacles: Obstacles
) -> tuple[dict[str, Any], Motion | None]:
    """A model that MuJoCo cannot write or read back must not cost the user the fit."""
    try:
        drives = native.closest_drives(setup, problem, point)
        mjcf = native.native_mjcf(setup, drives)
        return {"mjcf": mjcf}, native.play_mjcf(mjcf, setup, episodes.logs, obstacles)
    except ServowarpError as error:
        return {"mjcf": None, "missing": str(error)}, None
