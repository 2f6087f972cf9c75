"""The `transfer` probe: what a policy loses under an actuator that it was not trained on."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from servowarp.envs.env import Env
from servowarp.errors import ServowarpError, suggest
from servowarp.policies.evaluation import AHEAD, Twist, walk, walking_task
from servowarp.policies.policy import BUNDLED_POLICIES, Policy
from servowarp.probes.base import Probe
from servowarp.progress import Progress, portion
from servowarp.settings import Names, NonNegative, Positive
from servowarp.sim.config import SimConfig
from servowarp.sim.recorder import Seconds
from servowarp.sim.tuning import at_voltage

_SWEEP_SHARE = 4  # a cell of the sweep gets a quarter of the worlds


def _as_sources(given: Any) -> Any:
    """With absolute paths, so that a result repeats from any folder."""
    sources = given if isinstance(given, list | tuple) else [given]
    return [Policy(source).source if isinstance(source, str | Path) else source for source in sources]


class Transfer(Probe):
    name: ClassVar[str] = "transfer"
    needs_feet: ClassVar[bool] = True

    policies: Annotated[Names, BeforeValidator(_as_sources)] = BUNDLED_POLICIES
    """Bundled names, ONNX files or run folders."""
    command: Twist = AHEAD
    """x and y in m/s, yaw in rad/s."""
    duration: Seconds = 20.0
    sweep: bool = True
    """Also run one policy over `voltages` and `delays`, under the first actuator that has a battery."""
    sweep_policy: str | None = None
    """Its label. None takes the last policy."""
    voltages: Annotated[Sequence[Positive], Field(min_length=1)] = (5.0, 6.5, 8.2)
    delays: Annotated[Sequence[NonNegative], Field(min_length=1)] = (0.0, 0.02, 0.04, 0.06)
    """s."""

    def run(self, setups: Mapping[str, SimConfig], progress: Progress) -> dict[str, Any]:
        policies = self._load_policies()
        swept = self.sweep_policy or list(policies)[-1]
        if swept not in policies:
            raise ServowarpError(f"sweep_policy: no policy has the label {swept!r}; {suggest(swept, policies)}")
        powered = next((label for label, setup in setups.items() if self.sweep and _has_battery(setup)), None)
        grid = list(product(self.voltages, self.delays)) if powered else []
        cells = [_at(setups[str(powered)], voltage, delay) for voltage, delay in grid]
        for cell in cells:  # check every voltage and delay before the long runs
            Env(walking_task(cell.replace(worlds=1), self.command, self.duration))

        pairs = list(product(policies, setups))
        parts = _SWEEP_SHARE * len(pairs) + len(grid)
        results: dict[str, Any] = {name: {} for name in policies}
        for index, (name, label) in enumerate(pairs):
            part = portion(progress, f"{name} under {label}", index, parts / _SWEEP_SHARE)  # type: ignore[arg-type]
            results[name][label] = self._walk(setups[label], policies[name], part)
        for index, ((voltage, delay), cell) in enumerate(zip(grid, cells, strict=True), start=parts - len(grid)):
            metrics = self._walk(cell, policies[swept], portion(progress, f"{voltage:g} V, {delay:g} s", index, parts))
            results[swept][powered].setdefault("sweep", []).append({"voltage_v": voltage, "delay_s": delay} | metrics)
        return results

    def _load_policies(self) -> dict[str, Policy]:
        policies: dict[str, Policy] = {}
        for policy in map(Policy, self.policies):
            if policies.setdefault(policy.label, policy) is not policy:
                raise ServowarpError(f"two policies have the label {policy.label!r}; rename a file or folder")
        return policies

    def _walk(self, setup: SimConfig, policy: Policy, progress: Progress) -> dict[str, Any]:
        env = Env(walking_task(setup, self.command, self.duration))
        return walk(env, policy, progress) | {"policy_sha256": policy.sha256}


def _has_battery(setup: SimConfig) -> bool:
    plan = Env(walking_task(setup.replace(worlds=1), None, 1.0)).sim.drive.plan
    return any(group.actuator.usual_voltage for group in plan.groups)


def _at(setup: SimConfig, voltage: float, delay: float) -> SimConfig:
    return at_voltage(setup, voltage).replace(
        worlds=-(-setup.worlds // _SWEEP_SHARE),
        actuator=[group.replace(delay=delay) for group in setup.groups],
    )
