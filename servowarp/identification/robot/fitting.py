"""Fit a robot's drives to its own logs, and score the result in `Sim` beside the baselines."""

import time
from functools import partial
from typing import Any

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.identification.playback import Obstacles
from servowarp.identification.robot import native, search
from servowarp.identification.robot.collisions import count_obstacles
from servowarp.identification.robot.config import RobotFitConfig
from servowarp.identification.robot.episodes import Episodes
from servowarp.identification.robot.findings import Findings
from servowarp.identification.robot.overlays import by_episode, overlays
from servowarp.identification.robot.preparation import prepare_fit
from servowarp.identification.robot.scoring import Baselines, Motion, Scorer, simulate
from servowarp.identification.robot.space import RobotSpace
from servowarp.identification.robot.start import chosen_setup
from servowarp.identification.search.problem import Problem
from servowarp.progress import Progress, silent
from servowarp.results import RobotFitResult, library_versions
from servowarp.sim.config import SimConfig
from servowarp.sim.scene import Scene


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
    started, prepared = started or time.perf_counter(), prepare_fit(episodes, config)
    described = episodes.describe(Scene.of(prepared.start).model)
    episodes, held, start = prepared.episodes, prepared.held, prepared.start
    obstacles, gains = prepared.obstacles, prepared.gains
    history = []

    def note(problem: search.RobotProblem, point: np.ndarray, stage: str) -> None:
        history.append({"stage": stage, "wall_s": time.perf_counter() - started, "fast_mae_rad": problem.error(point)})

    progress("shared parameters", 0.1)
    problem = Problem(RobotSpace.keeping(prepared.unknowns), prepared.fast)
    point = search.fit_shared(problem, config.seed)
    note(problem, point, "shared")
    progress("each joint's own, zeros and masses", 0.2)
    problem, point = search.fit_options(problem, point, partial(note, stage="options"))
    progress("polishing in Sim", 0.35)
    problem, point = search.polish(problem, prepared.exact, point)
    if search.disagreement(problem, prepared.fast, point):  # the options were chosen on the wrong residuals
        problem, point = search.fit_options(problem, point, partial(note, stage="options"))
        problem, point = search.polish(problem, prepared.exact, point)
    note(problem, point, "polished")
    found = Findings(problem, point, search.disagreement(problem, prepared.fast, point))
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

    about = {"timestep": start.timestep, "holdout": prepared.holdout, "train_logs": int((~held).sum())}
    about |= {"holdout_logs": int(held.sum()), "synthetic": any(log.synthetic for log in logs), "seed": config.seed}
    resolved = config.replace(
        holdout=prepared.holdout, logs=[path.absolute() for path in config.logs]
    ).with_absolute_paths()
    return RobotFitResult(
        "fit --robot",
        resolved.model_dump(mode="json", include=resolved.model_fields_set),
        {
            "robot": robot | {"baselines": baselines.errors(parts)},
            "native": exported | scorer.errors(native_motion, parts),
            "setup": setup.model_dump(mode="json", exclude_none=True),
            "about": about | {"servowarp": library_versions()["servowarp"]},
            **found.describe(prepared.assumed, has_several_gains=gains is not None),
            "log": described,
            "obstacles": obstacles.model_dump() | count_obstacles(setup, logs),
            "episodes": by_episode(scorer, motion, held),
            "overlays": overlays(scorer, {"robot": motion} | baselines.motions, held),
            "device": str(prepared.fast.device),
            "seconds": time.perf_counter() - started,
            "history": history,
        },
    )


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
