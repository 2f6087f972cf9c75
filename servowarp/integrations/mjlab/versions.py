"""The versions of mjlab whose insides we know. `host` finds its `Simulation`, and `ports` spares a write of ctrl."""

import os
from importlib import metadata

from packaging.specifiers import SpecifierSet

from servowarp.errors import ServowarpError

KNOWN = SpecifierSet(">=1.3,<1.7", prereleases=True)


def refuse_unknown_mjlab() -> None:
    version = metadata.version("mjlab")
    if version not in KNOWN and os.environ.get("SERVOWARP_ANY_MJLAB") != "1":
        raise ServowarpError(
            f"the servos reach into mjlab, and have not been tried with its version {version}; "
            f"pip install 'mjlab{KNOWN}', or set SERVOWARP_ANY_MJLAB=1 to try it"
        )
