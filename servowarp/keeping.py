"""Keeping a copy of what a file held, where a command is about to write over it."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from servowarp.errors import ServowarpError
from servowarp.files import free_name, write_whole

log = logging.getLogger("servowarp")


@contextmanager
def keeping_earlier(path: Path) -> Iterator[None]:
    """What the file holds is kept beside it while it is written, and for good if that changes it."""
    if not path.is_file():
        yield
        return
    content, kept = read_to_keep(path), free_name(path.with_stem(f"{path.stem}-earlier"))
    write_whole(kept, content)
    try:
        yield
    finally:
        if read_to_keep(path) == content:
            kept.unlink()
        else:
            log.warning("%s held another file, which is kept as %s", path, kept)


@contextmanager
def keeping_logs(folder: Path, paths: Iterable[Path]) -> Iterator[None]:
    """Likewise for files of a folder of logs. Their copies are in a hidden folder, or a fit would mix them in."""
    present, kept = {path: read_to_keep(path) for path in paths if path.is_file()}, free_name(folder / ".earlier")
    for path, content in present.items():
        write_whole(kept / path.relative_to(folder), content)
    try:
        yield
    finally:
        if any(read_to_keep(path) != content for path, content in present.items()):
            log.warning("%s held other files of these names; they are kept in %s", folder, kept)
        elif present:
            shutil.rmtree(kept)


def read_to_keep(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ServowarpError(f"{path}: cannot be read to keep a copy ({error.strerror})") from None
