"""From the paths that a user names to the files and datasets that they hold."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from servowarp.errors import ServowarpError

INFO = Path("meta", "info.json")
TEXT_SUFFIXES = (".json", ".csv", ".tsv", ".txt")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_DATASET_DEPTH = 4  # one more than in data/chunk-000/file-000.parquet


@dataclass
class Source:
    path: Path
    """A file, or a dataset's folder."""
    parquet: list[Path] | None = None
    """The Parquet files to read, if it is a LeRobot dataset or one such file."""
    name: str = field(init=False)


def list_sources(named: Sequence[Path], of_robot: bool) -> tuple[list[Source], dict[str, str]]:
    """Each once, and a reason for each repeat. A robot's are sought in all subfolders, and sorted naturally."""
    paths: dict[Path, Path] = {}
    repeats = {}
    for top in named:
        try:
            top.stat()
            found = list(_walk(top, set()) if of_robot else _inside(top) if _is_plain_folder(top) else [top])
        except OSError as error:
            raise ServowarpError(f"{error.filename or top}: cannot be read ({error.strerror})") from None
        for path in found:
            if (resolved := Path(os.path.realpath(path))) in paths:
                repeats[f"{path}, again"] = f"the same file as {paths[resolved].name}, so it is counted once"
            paths.setdefault(resolved, path)
    sources = _grouped(sorted(paths.values(), key=_natural) if of_robot else list(paths.values()))
    _name(sources, of_robot)
    return sources, repeats


def _is_dataset(folder: Path) -> bool:
    return (folder / INFO).is_file() or (folder / "data" / "chunk-000").is_dir()


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not _is_dataset(path)


def _inside(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _walk(path: Path, above: set[Path]) -> Iterator[Path]:
    """The files that may be logs. A dataset gives its Parquet files, or itself if it has none."""
    if not path.is_dir():
        # Below the folder that was named, other kinds of file are not worth a mention.
        if len(above) < 2 or path.suffix.lower() in (*TEXT_SUFFIXES, *_PARQUET_SUFFIXES):
            yield path
    elif (resolved := path.resolve()) not in above:  # or else a link leads in a circle
        if _is_dataset(path):
            yield from list(filter(_is_parquet, _walk(path / "data", above | {resolved}))) or [path]
        else:
            for inner in _inside(path):
                yield from _walk(inner, above | {resolved})


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in _PARQUET_SUFFIXES


def _natural(path: Path) -> list[list[str | int]]:
    """So that `run_2` comes before `run_10`."""
    pieces = (re.split(r"([0-9]+)", part) for part in Path(os.path.abspath(path)).parts)
    return [[int(piece) if place % 2 else piece for place, piece in enumerate(part)] for part in pieces]


def _grouped(paths: Sequence[Path]) -> list[Source]:
    sources: dict[Path, Source] = {}
    for path in paths:
        if _is_parquet(path):
            # Links are not followed: the hub's cache links each file to a blob outside the dataset.
            above = Path(os.path.abspath(path)).parents[:_DATASET_DEPTH]
            root = next(filter(_is_dataset, above), path)
            source = sources.setdefault(root, Source(root, []))
            assert source.parquet is not None
            source.parquet.append(path)
        else:
            sources[path] = Source(path, [] if path.is_dir() and _is_dataset(path) else None)
    return list(sources.values())


def _name(sources: Sequence[Source], of_robot: bool) -> None:
    """By the last part of the path, unless two have the same."""
    paths = [Path(os.path.abspath(source.path)) for source in sources]
    clash = len({path.name for path in paths}) < len(paths)
    shared = os.path.commonpath([path.parent for path in paths]) if clash and of_robot else None
    for source, path in zip(sources, paths, strict=True):
        source.name = path.relative_to(shared).as_posix() if shared else str(source.path) if clash else path.name
