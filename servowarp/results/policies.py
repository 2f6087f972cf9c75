"""The results of evaluating a policy, and of comparing training runs."""

from servowarp.results.base import Result
from servowarp.results.probes import SimResult


class EvalResult(SimResult, experiment="eval"):
    @property
    def survival(self) -> float | None:
        """The fraction of episodes with no fall."""
        return self._at("survival")

    @property
    def success(self) -> float | None:
        """The fraction of episodes that did what the task asks. None for a walk, which has no such rule."""
        return self.results.get("success")

    @property
    def forward_speed_mps(self) -> float | None:
        return self._at("forward_speed_mps")

    @property
    def heading_drift_rad(self) -> float | None:
        """The median over episodes of the absolute turn beyond the command. None in a result of release 0.1."""
        return self.results.get("heading_drift_rad")

    @property
    def distance_m(self) -> float | None:
        """The median over episodes of the straight line from the start to the end, or to the fall."""
        return self.results.get("distance_m")


class CompareResult(Result, experiment="compare"):
    def final_reward(self, side: str) -> float:
        """The mean over the side's runs."""
        return self._at("sides", side, "final_reward", "mean")
