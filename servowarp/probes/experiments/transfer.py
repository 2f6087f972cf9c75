"""The `transfer` probe: what a policy loses under an actuator that it was not trained on."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from servowarp.errors import ServowarpError, suggest
from servowarp.policies.evaluation import ContractOption, describe, make_walker, walk
from servowarp.policies.policy import BUNDLED_POLICIES, Policy, source_of
from servowarp.policies.walker import AHEAD, Twist, Walker
from servowarp.probes.base import Probe
from servowarp.progress import Progress, portion
from servowarp.settings import Names, NonNegative, Positive
from servowarp.sim.config import SimConfig
from servowarp.sim.recorder import Seconds
from servowarp.sim.sim import Sim
from servowarp.sim.tuning import at_voltage

_SWEEP_SHARE = 4  # a cell of the sweep gets a quarter of the worlds


def _as_sources(given: Any) -> Any:
    """With absolute paths, so that a result repeats from any folder."""
    sources = given if isinstance(given, list | tuple) else [given]
    return [source_of(source) if isinstance(source, str | Path) else source for source in sources]


class Transfer(Probe):
    name: ClassVar[str] = "transfer"
    needs_feet: ClassVar[bool] = True

    policies: Annotated[Names, BeforeValidator(_as_sources)] = BUNDLED_POLICIES
    """Bundled names, ONNX files or run folders."""
    command: Twist = AHEAD
    """x and y in m/s, yaw in rad/s."""
    duration: Seconds = 20.0
    contract: ContractOption = None
    """A TOML file, or its keys, for every policy. None takes the one beside each."""
    joints: Names | None = None
    """Whole-name patterns of the joints that the policies drive."""
    calm: bool = False
    """Leave out noise, pushes and the robot's randomisation."""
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
        pairs = list(product(policies, setups))
        runs = [*((name, setups[label]) for name, label in pairs), *((swept, cell) for cell in cells)]
        for name, setup in runs:  # check every contract, voltage and delay before the long runs
            self._walker(setup.replace(worlds=1), policies[name])

        parts = _SWEEP_SHARE * len(pairs) + len(grid)
        results: dict[str, Any] = {name: {} for name in policies}
        for index, (name, label) in enumerate(pairs):
            part = portion(progress, f"{name} under {label}", index, parts / _SWEEP_SHARE)  # type: ignore[arg-type]
            results[name][label] = self._walk(setups[label], policies[name], part)
        for index, ((voltage, delay), cell) in enumerate(zip(grid, cells, strict=True), start=parts - len(grid)):
            part = portion(progress, f"{voltage:g} V, {delay:g} s", index, parts)
            metrics = walk(self._walker(cell, policies[swept]), part).summary()
            metrics["policy_sha256"] = policies[swept].sha256
            results[swept][powered].setdefault("sweep", []).append({"voltage_v": voltage, "delay_s": delay} | metrics)
        return results

    def _load_policies(self) -> dict[str, Policy]:
        policies: dict[str, Policy] = {}
        for policy in (Policy(source, self.contract) for source in self.policies):
            if policies.setdefault(policy.label, policy) is not policy:
                raise ServowarpError(f"two policies have the label {policy.label!r}; rename a file or folder")
        return policies

    def _walker(self, setup: SimConfig, policy: Policy) -> Walker:
        return make_walker(setup, policy, self.command, self.duration, calm=self.calm, joints=self.joints)

    def _walk(self, setup: SimConfig, policy: Policy, progress: Progress) -> dict[str, Any]:
        walker = self._walker(setup, policy)
        return walk(walker, progress).summary() | describe(walker, policy)


def _has_battery(setup: SimConfig) -> bool:
    plan = Sim(setup.replace(worlds=1, feet=None)).drive.plan
    return any(group.actuator.usual_voltage for group in plan.groups)


def _at(setup: SimConfig, voltage: float, delay: float) -> SimConfig:
    return at_voltage(setup, voltage).replace(
        worlds=-(-setup.worlds // _SWEEP_SHARE),
        actuator=[group.replace(delay=delay) for group in setup.groups],
    )
