"""Numbers from a Parquet file. Only the columns that are asked for are loaded, so images cost nothing."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from servowarp.logs.table import NotALog, refuse_lfs_pointer

_BATCH = 32_768  # rows


class Entry(NamedTuple):
    """A scalar column, or one place in a column of lists that are `width` long."""

    column: str
    place: int = 0
    width: int = 1


@contextmanager
def opened(path: Path) -> Iterator[pq.ParquetFile]:
    refuse_lfs_pointer(path)
    try:
        file = path.open("rb")
    except OSError as error:
        raise NotALog(f"cannot be read ({error.strerror})") from None
    with file:
        start = file.read(4)
        try:
            yield pq.ParquetFile(file)
        except (pa.ArrowException, OSError, UnicodeDecodeError):
            cause = "a truncated or damaged Parquet file" if b"PAR1".startswith(start) else "not a Parquet file"
            raise NotALog(f"{cause}; download or copy it again, or record it to its end") from None


def numeric_columns(file: pq.ParquetFile) -> dict[str, bool]:
    """Those of numbers or of lists of numbers, each with whether it is of lists."""
    kinds = {field.name: field.type for field in file.schema_arrow}
    inner = {name: kind.value_type if _is_list(kind) else kind for name, kind in kinds.items()}
    return {
        name: _is_list(kinds[name])
        for name, kind in inner.items()
        if pa.types.is_floating(kind) or pa.types.is_integer(kind)
    }


def width_of(file: pq.ParquetFile, column: str) -> int:
    """The usual length of a column's lists."""
    for batch in file.iter_batches(1024, columns=[column], use_threads=False):
        if len(lengths := (each := _lengths(batch[column]))[each > 0]):
            return int(np.bincount(lengths).argmax())
    raise NotALog(f"its column {column!r} is empty")


def read_entries(file: pq.ParquetFile, entries: Collection[Entry]) -> dict[Entry, np.ndarray]:
    """NaN in a row that is null, or whose list has another length than the others."""
    widths = {entry.column: entry.width for entry in entries}
    if absent := sorted(widths.keys() - numeric_columns(file).keys()):
        raise NotALog(f"it has no column {absent[0]!r} of numbers, as the other files have")
    values = {entry: np.full(file.metadata.num_rows, np.nan) for entry in entries}
    start = 0
    for batch in file.iter_batches(_BATCH, columns=list(widths), use_threads=False):
        matrices = {column: _matrix(batch[column], width) for column, width in widths.items()}
        for entry, array in values.items():
            array[start : start + len(batch)] = matrices[entry.column][:, entry.place]
        start += len(batch)
    return values


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _matrix(column: pa.Array, width: int) -> np.ndarray:
    if not _is_list(column.type):
        return column.to_numpy(zero_copy_only=False)[:, None].repeat(width, axis=1)
    lengths, flat = _lengths(column), column.flatten().to_numpy(zero_copy_only=False)
    matrix = np.full((len(column), width), np.nan)
    matrix[lengths == width] = flat[np.repeat(lengths == width, lengths)].reshape(-1, width)
    return matrix
