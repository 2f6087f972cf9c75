"""The results of the probes. A label names an actuator, and None stands for what could not be measured."""

from typing import Any, ClassVar, Literal

from servowarp.errors import ServowarpError
from servowarp.results.base import R, Result

Trial = Literal["still", "pushed"]
Activity = Literal["stand", "gait"]


class SimResult(Result):
    """Of a probe or of `eval`: its config holds a `SimConfig` for each label, and each probe's options."""

    _description: ClassVar[str] = "a probe's result"

    @property
    def labels(self) -> list[str]:
        return list(self.config["setups"])

    @classmethod
    def _check_config(cls, config: dict[str, Any]) -> None:
        check_probe_config(config)


def check_probe_config(config: dict[str, Any]) -> None:
    for key in ("setups", "probes"):
        part = config.get(key)
        if not (isinstance(part, dict) and part and all(isinstance(item, dict) for item in part.values())):
            raise ServowarpError(f"not a probe's result: its config has no table of {key!r}")


class HomeResult(SimResult, experiment="probe home"):
    def fall_fraction(self, label: str, trial: Trial = "still") -> float | None:
        return self._at(label, trial, "fall_fraction")

    def mean_fall_time_s(self, label: str, trial: Trial = "still") -> float | None:
        return self._at(label, trial, "mean_fall_time_s")


class GateResult(SimResult, experiment="probe gate"):
    def contact_rate(self, label: str, activity: Activity, gate: str) -> float | None:
        return self._at(label, activity, gate, "contact_rate")

    def agreement(self, label: str, activity: Activity, gate: str) -> float | None:
        return self._at(label, activity, gate, "agreement")


class StepResult(SimResult, experiment="probe step"):
    pass


class AblationResult(SimResult, experiment="probe ablation"):
    pass


class ReplayResult(SimResult, experiment="probe replay"):
    pass


class TransferResult(SimResult, experiment="probe transfer"):
    def survival(self, policy: str, label: str) -> float | None:
        return self._at(policy, label, "survival")

    def forward_speed_mps(self, policy: str, label: str) -> float | None:
        return self._at(policy, label, "forward_speed_mps")


class OverviewResult(SimResult, experiment="probe"):
    """Each part is the result that its probe would give alone."""

    @property
    def home(self) -> HomeResult:
        return self._part(HomeResult, "home")

    @property
    def gate(self) -> GateResult | None:
        """None for a robot with a fixed base."""
        return self._part(GateResult, "gate") if "gate" in self.results else None

    @property
    def step(self) -> StepResult:
        return self._part(StepResult, "step")

    def _part(self, result_class: type[R], name: str) -> R:
        results = self._at(name)
        config = self.config | {"probes": {name: self.config["probes"][name]}}
        return result_class(f"probe {name}", config, results, self.versions)
