"""The bundled servos' files, as they are written."""

import tomllib
from functools import cache
from typing import Any

from servowarp.files import DATA


@cache
def families() -> dict[str, dict[str, Any]]:
    return {path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(DATA.glob("servos/*.toml"))}
