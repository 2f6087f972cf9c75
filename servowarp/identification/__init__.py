"""Identify a servo from logs of a pendulum rig."""

from servowarp.identification.config import FitConfig, ScoreConfig
from servowarp.identification.fitting import fit, score
from servowarp.identification.synthetic import SyntheticConfig, write_synthetic
from servowarp.identification.trajectories import write_trajectories
from servowarp.logs import LogOptions
from servowarp.results import FitResult

__all__ = [
    "FitConfig",
    "FitResult",
    "LogOptions",
    "ScoreConfig",
    "SyntheticConfig",
    "fit",
    "score",
    "write_synthetic",
    "write_trajectories",
]
