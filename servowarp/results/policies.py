"""The results of evaluating a policy, and of comparing training runs."""

from servowarp.results.base import Result
from servowarp.results.probes import SimResult


class EvalResult(SimResult, experiment="eval"):
    @property
    def survival(self) -> float | None:
        """The fraction of episodes with no fall."""
        return self._at("survival")

    @property
    def forward_speed_mps(self) -> float | None:
        return self._at("forward_speed_mps")


class CompareResult(Result, experiment="compare"):
    def final_reward(self, side: str) -> float:
        """The mean over the side's runs."""
        return self._at("sides", side, "final_reward", "mean")
