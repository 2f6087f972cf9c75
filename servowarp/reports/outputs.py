"""Writing a command's files into its folder, without losing what is there."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from servowarp.errors import ServowarpError
from servowarp.files import as_bytes, free_name, read_table, write_json, write_whole
from servowarp.keeping import read_to_keep
from servowarp.results import Result

_RECORD = ".written.json"  # for each file: its hash, and what kind of run wrote it


def write_outputs(out: Path, files: Mapping[str, str], result: Result) -> None:
    """A command replaces its own untouched files. If any is not that, they are all kept in `earlier-N` first."""
    run = {"experiment": result.experiment, "interrupted": result.results.get("interrupted") is True}
    run["of"] = type(result).__name__  # a robot's fit and a servo's are one experiment
    record = _read_record(out)
    present = {name: read_to_keep(out / name) for name in files if (out / name).is_file()}
    changed = [name for name, content in present.items() if content != as_bytes(files[name])]
    if not all(_may_replace(record.get(name), present[name], run) for name in changed):
        kept = free_name(out / "earlier")
        for name, content in present.items():
            write_whole(kept / name, content)
        logging.getLogger("servowarp").warning("%s held other files of these names; they are kept in %s", out, kept)
    for name, text in files.items():
        write_whole(out / name, text)
        record[name] = run | {"sha256": hashlib.sha256(as_bytes(text)).hexdigest()}
    write_json(out / _RECORD, record)


def _may_replace(entry: Any, content: bytes, run: Mapping[str, Any]) -> bool:
    """Only a finished run replaces a finished one."""
    untouched = {**run, "sha256": hashlib.sha256(content).hexdigest()}
    return entry in (untouched, untouched | {"interrupted": True})


def _read_record(out: Path) -> dict[str, Any]:
    try:
        return read_table(out / _RECORD)
    except ServowarpError:  # without one, nothing there counts as ours
        return {}
