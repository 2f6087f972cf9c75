"""Identify a servo from logs of a pendulum rig, or a whole robot from its own."""

from servowarp.identification.config import FitConfig, ScoreConfig
from servowarp.identification.fitting import fit, score
from servowarp.identification.robot.config import RobotFitConfig
from servowarp.identification.robot.fitting import fit_robot
from servowarp.identification.synthetic import SyntheticConfig, write_synthetic
from servowarp.identification.trajectories import write_trajectories
from servowarp.logs import LogOptions
from servowarp.results import FitResult

__all__ = [
    "FitConfig",
    "FitResult",
    "LogOptions",
    "RobotFitConfig",
    "ScoreConfig",
    "SyntheticConfig",
    "fit",
    "fit_robot",
    "score",
    "write_synthetic",
    "write_trajectories",
]
