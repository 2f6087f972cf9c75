"""LeRobot datasets. Rows carry their episode, so v2.0, v2.1 and v3.0 are read alike, and without `meta/episodes`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs.columns import Recogniser
from servowarp.logs.formats import parquet
from servowarp.logs.formats.lerobot_features import Features, locate
from servowarp.logs.formats.lerobot_info import Info, read_info
from servowarp.logs.formats.parquet import Entry
from servowarp.logs.options import ColumnOptions
from servowarp.logs.runs import label_runs
from servowarp.logs.sources import Source
from servowarp.logs.table import TIME, Dataset, Key, NotALog, Series, Stated, Table, require_room
from servowarp.logs.timeline import held
from servowarp.logs.units import SLOWEST_SAMPLING

EPISODE: Key = ("", "run")
FRAME: Key = ("", "frame")
Columns = dict[Key, np.ndarray]


def read(source: Source, recogniser: Recogniser, options: ColumnOptions, skipped: dict[str, str]) -> Dataset:
    """A file that cannot be read is added to `skipped`, if others can."""
    info = read_info(source.path)
    if info.fps and info.fps < 1 / SLOWEST_SAMPLING:
        raise NotALog(f"{info.fps:g} frames a second are too few to show a servo; {1 / SLOWEST_SAMPLING:g} are needed")
    features, columns = _read_files(source, info, recogniser, options, skipped)
    for joint in features.logged_as:  # every row had an action, so an empty one is lost and not merely held
        columns[joint, "target"][np.isnan(columns[joint, "target"])] = np.inf
    runs = []
    for rows in _episodes(columns):
        run = Table({}, remarks=list(features.remarks))
        run.stated = {"synthetic": Stated(str(info.synthetic))}
        if (episode := columns[EPISODE][rows][0]) >= 0:
            run.stated["episode"] = Stated(str(int(episode)))
        fps = None if "time" in options.columns else info.fps
        run.series = {key: Series(columns[key][rows], angle.unit) for key, angle in features.angles.items()}
        run.series[TIME] = _clock(columns[TIME][rows], columns[FRAME][rows], fps, run.remarks)
        runs.append(run)
    if len(runs) < (info.total_episodes or 0):
        remark = f"only {len(runs)} of the {info.total_episodes} episodes that info.json counts were found"
        runs = [replace(run, remarks=[*run.remarks, remark]) for run in runs]
    labelled = label_runs(runs, "episode")
    return Dataset(source.path, source.name, labelled, features.logged_as, info.robot_type, is_lerobot=True)


def _read_files(
    source: Source, info: Info, recogniser: Recogniser, options: ColumnOptions, skipped: dict[str, str]
) -> tuple[Features, Columns]:
    features, rows = None, 0
    parts: list[Columns] = []
    broken: dict[Path, str] = {}
    for path in source.parquet or ():
        try:
            with parquet.opened(path) as file:
                if not file.metadata.num_rows:
                    raise NotALog("it has no rows")
                require_room(rows := rows + file.metadata.num_rows)
                features = features or locate(file, info, recogniser, options)
                entries = {key: angle.entry for key, angle in features.angles.items()}
                entries |= _counters(list(parquet.numeric_columns(file)), info, options)
                values = parquet.read_entries(file, set(entries.values()))
        except NotALog as error:
            broken[path] = str(error)
            continue
        empty = np.full(file.metadata.num_rows, np.nan)
        part = dict.fromkeys((EPISODE, FRAME, TIME), empty) | {key: values[entry] for key, entry in entries.items()}
        # Without numbers, each file is an episode. They count down from -1, which no true one is.
        numbers = part[EPISODE][np.isfinite(part[EPISODE])]
        part[EPISODE] = held(part[EPISODE], numbers[0] if len(numbers) else -1 - len(parts))
        parts.append(part)
    if not parts or features is None:
        raise NotALog(_first_of(broken, source))
    skipped |= {f"{source.name}, {path.parent.name}/{path.name}": reason for path, reason in broken.items()}
    return features, {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}


def _first_of(broken: dict[Path, str], source: Source) -> str:
    if not broken:
        return "it has no Parquet file under data/; download the dataset again"
    path, reason = next(iter(broken.items()))
    others = f" (nor can its {len(broken) - 1} other files be read)" if len(broken) > 1 else ""
    return reason if path == source.path else f"{path.name}: {reason}{others}"


def _counters(numeric: Sequence[str], info: Info, options: ColumnOptions) -> dict[Key, Entry]:
    """The columns of the episode, the frame and the time, as far as the file has them."""
    if absent := [name for role in ("time", "run") if (name := options.columns.get(role)) and name not in numeric]:
        raise ServowarpError(f"it has no column {absent[0]!r} of numbers; those are {', '.join(numeric):.300}")
    wanted = {
        EPISODE: options.columns.get("run", "episode_index"),
        FRAME: "frame_index",
        TIME: options.columns.get("time", "timestamp"),
    }
    if wanted[TIME] not in numeric and not info.fps:
        raise NotALog("it has no timestamp column, and no meta/info.json gives its fps; give --column time=NAME")
    return {key: Entry(name) for key, name in wanted.items() if name in numeric}


def _episodes(columns: Columns) -> Iterator[slice | np.ndarray]:
    """The rows of each, in the order of their frames. A slice where it can be, which copies nothing."""
    episodes = columns[EPISODE]
    order = np.argsort(np.abs(episodes), kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1):
        frames = columns[FRAME][rows]
        if len(np.unique(frames)) == len(frames):
            parts = [rows[np.argsort(frames)]]
        else:  # a count that starts again, as in datasets that were joined without numbering their episodes anew
            count = columns[TIME][rows] if np.isnan(frames).all() else frames
            parts = np.split(rows, np.flatnonzero((np.diff(count) < 0) & (count[1:] == count[0])) + 1)
        for part in parts:
            yield slice(part[0], part[-1] + 1) if (np.diff(part) == 1).all() else part


def _clock(stamps: np.ndarray, frames: np.ndarray, fps: float | None, remarks: list[str]) -> Series:
    """The frame over `fps`, unless the timestamps were measured: then they rise unevenly, at about that rate."""
    if fps is None:
        return Series(stamps)
    counts = frames[~np.isnan(frames)]
    nominal = (frames if len(counts) > 1 and np.ptp(counts) else np.arange(len(frames))) / fps
    if len(stamps) < 2 or np.isnan(stamps).all():
        return Series(nominal, "s")
    steps = np.diff(stamps)
    slack = 0.02 / fps + 2e-7 * nominal[-1]  # float32
    if (np.abs(steps - np.diff(nominal)) <= slack).all():
        return Series(nominal, "s")
    if (steps > 0).all() and np.ptp(steps) > 2 * slack and 1 / 3 < np.median(steps) * fps < 3:
        remarks.append("its timestamps are uneven, and were taken as measured")
        return Series(stamps, "s")
    remarks.append(f"its timestamps do not follow its frames, so the frame over its {fps:g} fps was taken as the time")
    return Series(nominal, "s")
