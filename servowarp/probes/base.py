"""What every probe is: its options, and a measurement made once for each setup."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from servowarp.settings import Settings
from servowarp.sim.config import SimConfig

Progress = Callable[[str, float], None]
"""Told what is being done, and the fraction that is done."""


def silent(what: str, done: float) -> None:
    pass


def portion(progress: Progress, name: str, index: int, count: int) -> Progress:
    """The progress of part `index` of `count` equal parts."""
    return lambda what, done: progress(f"{name} {what}".strip(), (index + done) / count)


class Probe(Settings):
    """The fields are the probe's options."""

    name: ClassVar[str]
    needs_feet: ClassVar[bool] = False

    def run(self, setups: Mapping[str, SimConfig], progress: Progress) -> dict[str, Any]:
        return {
            label: self.measure(config, portion(progress, label, index, len(setups)))
            for index, (label, config) in enumerate(setups.items())
        }

    def measure(self, config: SimConfig, progress: Progress) -> dict[str, Any]:
        raise NotImplementedError
