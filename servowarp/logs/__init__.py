"""Reading bench logs: files to `Recording`s as they are written, then to checked `Log`s in SI."""

from collections.abc import Sequence
from pathlib import Path

from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.logs.cleaning import clean
from servowarp.logs.formats.bam_json import read_json
from servowarp.logs.formats.csv import read_csv
from servowarp.logs.log import Log, LogOptions, NotALog, Rig

__all__ = ["Log", "LogOptions", "Rig", "read_logs"]

MAX_SAMPLES = 5_000_000
_READERS = {".json": read_json, ".csv": read_csv, ".tsv": read_csv, ".txt": read_csv}


def read_logs(
    sources: Sequence[Path], options: LogOptions | None = None, usual_voltage: float | None = None
) -> tuple[list[Log], dict[str, str]]:
    """The logs in some files or folders, and the reason for each file or run that was skipped."""
    options = options or LogOptions()
    logs: list[Log] = []
    skipped: dict[str, str] = {}
    samples = 0
    paths = _list_files(sources)
    names_clash = len({path.name for path in paths}) < len(paths)
    for path in paths:
        folder = f"{path.parent}/" if names_clash else ""
        with naming(path):
            try:
                if path.is_dir():
                    raise NotALog("a folder; name it too, to read the logs in it")
                if path.suffix.lower() not in _READERS or not path.is_file():
                    raise NotALog(f"not a {', '.join(_READERS)} file")
                recordings = _READERS[path.suffix.lower()](path, options)
            except NotALog as error:
                skipped[folder + path.name] = str(error)
                continue
            for recording in recordings:
                recording.name = folder + recording.name
                try:
                    logs.append(clean(recording, options, usual_voltage))
                    samples += len(logs[-1].time)
                except NotALog as error:
                    skipped[recording.name] = str(error)
        if samples > MAX_SAMPLES:
            raise ServowarpError(f"the logs hold more than the limit of {MAX_SAMPLES:,} samples; use fewer")
    if not logs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:10])
        raise ServowarpError(f"no usable log in {', '.join(map(str, sources))}{reasons}")
    return logs, skipped


def _list_files(sources: Sequence[Path]) -> list[Path]:
    paths = []
    for source in sources:
        try:
            source.stat()
            inside = sorted(source.iterdir()) if source.is_dir() else [source]
        except OSError as error:
            raise ServowarpError(f"{source}: cannot be read ({error.strerror})") from None
        paths += [path for path in inside if path == source or not path.name.startswith(".")]
    return list({path.resolve(): path for path in paths}.values())
