"""From files and folders to logs."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.logs.cleaning import clean
from servowarp.logs.columns import Recogniser
from servowarp.logs.formats import bam_json, csv
from servowarp.logs.log import Log
from servowarp.logs.options import LogOptions
from servowarp.logs.runs import label_of, split_runs
from servowarp.logs.table import NotALog, Table
from servowarp.logs.twins import Twins

MAX_SAMPLES = 5_000_000
_READERS = {".json": bam_json.read, ".csv": csv.read, ".tsv": csv.read, ".txt": csv.read}
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_logs(
    sources: Sequence[Path | str],
    options: LogOptions | None = None,
    usual_voltage: float | None = None,
    *,
    joints: Sequence[str] | None = None,
) -> tuple[list[Log], dict[str, str]]:
    """A log for each run in some files or folders, and the reason for each file or run that was skipped.

    Without `joints` they are bench logs. With a robot's joint names, each log holds those that its file has, in that
    order, and an `episode`: the file's own number for the run, or else its place among all the runs, from 0.
    """
    if joints is not None and not joints:
        raise ServowarpError("the robot has no actuated joint to read a log of")
    options = options or LogOptions()
    recogniser, twins, places = Recogniser(options, joints), Twins(), itertools.count()
    logs: list[Log] = []
    named = [Path(source) for source in sources]
    paths, skipped = _list_files(named)
    names_clash = len({path.name for path in paths}) < len(paths)
    samples = 0
    for path in paths:
        file_name = str(path) if names_clash else path.name
        with naming(path):
            try:
                runs = split_runs(_read_tables(path, path in named, recogniser, options), joints)
            except NotALog as error:
                skipped[file_name] = str(error)
                continue
        for run, suffix in zip(runs, _suffixes(runs), strict=True):
            name, place = file_name + suffix, next(places)
            with naming(f"{path}{suffix}"):
                try:
                    log = clean(run, name, options, usual_voltage, joints)
                except NotALog as error:
                    skipped[name] = str(error)
                    continue
            if original := twins.original_of(log):
                skipped[name] = f"the same samples as {original.name}, so it is counted once"
                continue
            logs.append(replace(log, episode=place) if joints and log.episode is None else log)
            samples += len(log.time)
        if samples > MAX_SAMPLES:
            raise ServowarpError(f"the logs hold more than the limit of {MAX_SAMPLES:,} samples; use fewer")
    if not logs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:10])
        raise ServowarpError(f"no usable log in {', '.join(map(str, sources))}{reasons}")
    return logs, skipped


def _list_files(sources: Sequence[Path]) -> tuple[list[Path], dict[str, str]]:
    """Each file once, and a reason for each repeat."""
    paths: dict[Path, Path] = {}
    repeats = {}
    for source in sources:
        try:
            source.stat()
            inside = sorted(source.iterdir()) if source.is_dir() else [source]
        except OSError as error:
            raise ServowarpError(f"{source}: cannot be read ({error.strerror})") from None
        for path in inside:
            if path != source and path.name.startswith("."):
                continue
            if (resolved := path.resolve()) in paths:
                repeats[f"{path}, again"] = f"the same file as {paths[resolved].name}, so it is counted once"
            paths.setdefault(resolved, path)
    return list(paths.values()), repeats


def _read_tables(path: Path, is_named: bool, recogniser: Recogniser, options: LogOptions) -> list[Table]:
    """A file that the user named is taken for CSV, whatever its suffix. One that was found in a folder is not."""
    suffix = path.suffix.lower()
    if path.is_dir():
        raise NotALog("a folder; name it too, to read the logs in it")
    if suffix in _SPREADSHEETS:
        raise NotALog("a spreadsheet; save each sheet as CSV (File, Save As, CSV UTF-8) and give those files")
    if not path.is_file() or not (suffix in _READERS or is_named):
        raise NotALog(f"not a {', '.join(_READERS)} file")
    return _READERS.get(suffix, csv.read)(path, recogniser, options)


def _suffixes(runs: Sequence[Table]) -> list[str]:
    """What tells the runs of one file apart: their own labels if those do, or else their order."""
    if len(runs) == 1:
        return [""]
    labels = [label_of(run) for run in runs]
    distinct = None not in labels and len(set(labels)) == len(labels)
    return [f", run {label if distinct else index + 1}" for index, label in enumerate(labels)]
