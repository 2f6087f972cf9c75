"""What every probe is: its options, and a measurement made once for each setup."""

from collections.abc import Mapping
from typing import Any, ClassVar

from servowarp.progress import Progress, portion
from servowarp.settings import Settings
from servowarp.sim.config import SimConfig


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
