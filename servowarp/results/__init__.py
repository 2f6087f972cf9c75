"""What experiments return: `Result`, and a subclass for each experiment."""

from servowarp.results.base import FORMAT, Result, library_versions, plain, read_config
from servowarp.results.policies import CompareResult, EvalResult
from servowarp.results.probes import (
    AblationResult,
    GateResult,
    HomeResult,
    OverviewResult,
    ReplayResult,
    SimResult,
    StepResult,
    SweepResult,
    TransferResult,
)
from servowarp.results.servos import ExportResult, FitResult, RobotFitResult, ScoreResult

__all__ = [
    "FORMAT",
    "AblationResult",
    "CompareResult",
    "EvalResult",
    "ExportResult",
    "FitResult",
    "GateResult",
    "HomeResult",
    "OverviewResult",
    "ReplayResult",
    "Result",
    "RobotFitResult",
    "ScoreResult",
    "SimResult",
    "StepResult",
    "SweepResult",
    "TransferResult",
    "library_versions",
    "plain",
    "read_config",
]
