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


class SweepResult(SimResult, experiment="probe sweep"):
    """Keywords choose a cell, as in `survival(kp=125, voltage=5)`. The label may be left out where there is one."""

    def cells(self, label: str | None = None) -> list[dict[str, Any]]:
        if label is None and len(self.labels) > 1:
            raise ServowarpError(f"this sweep has several actuators; name one of {', '.join(self.labels)}")
        return self._at(label or self.labels[0], "cells")

    def cell(self, label: str | None = None, /, **settings: float | str) -> dict[str, Any]:
        found = [cell for cell in self.cells(label) if settings.items() <= cell["settings"].items()]
        if len(found) != 1:
            vary = self.config["probes"]["sweep"]["vary"]
            raise ServowarpError(f"{len(found)} cells have {settings}; choose one value of each of {vary}")
        return found[0]

    def survival(self, label: str | None = None, /, **settings: float | str) -> float | None:
        return self.cell(label, **settings)["survival"]

    def forward_speed_mps(self, label: str | None = None, /, **settings: float | str) -> float | None:
        return self.cell(label, **settings)["forward_speed_mps"]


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
