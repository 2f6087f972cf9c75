"""The manual's table of parameters. Run this file as a module to write it again."""

import re
from pathlib import Path

from servowarp.servos.parameters import PARAMETERS

PAGE = Path(__file__).parents[2] / "docs" / "parameters.md"


def current_page():
    lines = ["| Name | Unit | Term | Meaning | Off | Given in |", "|---|---|---|---|---|---|"]
    for row in PARAMETERS.values():
        off = "" if row.off is None else f"{row.off:g}"
        lines.append(f"| `{row.name}` | {row.unit} | {row.term} | {row.meaning} | {off} | {row.source} |")
    table = "\n".join(["<!-- table -->", *lines, "<!-- end -->"])
    return re.sub(r"<!-- table -->.*<!-- end -->", table, PAGE.read_text("utf-8"), flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
