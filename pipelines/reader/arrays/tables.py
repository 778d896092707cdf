"""Decoded rows on their way to a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recprep.schemas.features import Feature
from recprep.transforms.core.maths.arrays import NumPyMaths

_LONG_ROW = 64


class Ragged(NamedTuple):
    """A variable-length feature: every row's values end to end, and how many each row has."""

    values: Any
    lengths: Any


class Lists:
    """A variable-length column. Row `i` is `values[splits[i] : splits[i + 1]]`."""

    def __init__(self, values: np.ndarray, splits: np.ndarray) -> None:
        self.values, self.splits = values, splits

    def __len__(self) -> int:
        return len(self.splits) - 1

    def __getitem__(self, rows: slice) -> "Lists":
        return Lists(self.values, self.splits[rows.start : rows.stop + 1])

    def ragged(self) -> Ragged:
        return Ragged(self.values[self.splits[0] : self.splits[-1]], self.splits[1:] - self.splits[:-1])


Column = np.ndarray | Lists
"""Bytes are Python objects, and bfloat16 is its bits. Until `gather`, integers may be narrower than int64."""

Table = dict[str, Column]


def held_dtype(feature: Feature) -> str:
    return {"bytes": "object", "bfloat16": "uint16"}.get(feature.dtype, feature.dtype)


def bounds(lengths: np.ndarray) -> np.ndarray:
    ends = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=ends[1:])
    return ends


def shaped(values: np.ndarray, splits: np.ndarray | None, feature: Feature) -> Column:
    """A column from its values end to end."""
    if feature.ragged and splits is not None:
        return Lists(values, splits)
    return values if feature.scalar else values.reshape(-1, feature.length)


def strings(data: Any, ends: np.ndarray) -> np.ndarray:
    from recprep.transforms.core import arrow

    return arrow.from_byte_ranges(data, ends).to_numpy(zero_copy_only=False)


def count(table: Table) -> int:
    return len(next(iter(table.values())))


def cut(table: Table, first: int, stop: int) -> Table:
    rows = slice(first, stop)
    return table if not first and stop >= count(table) else {name: column[rows] for name, column in table.items()}


def join(parts: Sequence[Any]) -> Column:
    if not isinstance(parts[0], Lists):  # NumPy would align a block's view, by copying it, at each `take`.
        return np.concatenate(parts) if len(parts) > 1 else np.require(parts[0], requirements="A")
    if len(parts) == 1:
        return parts[0]
    values, lengths = zip(*(part.ragged() for part in parts), strict=True)
    return Lists(np.concatenate(values), bounds(np.concatenate(lengths)))


def gather(parts: Sequence[Column], rows: np.ndarray, feature: Feature) -> Column:
    """A copy of some rows of the parts, which are counted end to end."""
    if feature.length >= _LONG_ROW and len(parts) > 1 and (placed := _scatter(parts, rows, feature)) is not None:
        return placed
    column = join(parts)
    if not isinstance(column, Lists):  # Integers are widened last, so that the random reads stay within the cache.
        return column.take(rows, 0).astype(held_dtype(feature), copy=False)
    starts = column.splits.take(rows)
    lengths = column.splits[1:].take(rows) - starts
    if feature.dtype == "bytes":
        return Lists(column.values.take(NumPyMaths.ranges(starts, lengths)), bounds(lengths))
    return Lists(_take_lists(column, rows, int(lengths.sum())).astype(held_dtype(feature), copy=False), bounds(lengths))


def _scatter(parts: Sequence[Any], rows: np.ndarray, feature: Feature) -> np.ndarray | None:
    """Copies long rows once, where joining and taking would twice. Gives None if a row is wanted more than once."""
    ends = np.cumsum([len(part) for part in parts])
    places = np.full(ends[-1], len(rows))
    places[rows] = np.arange(len(rows))
    if np.count_nonzero(places < len(rows)) < len(rows):
        return None
    placed = np.empty((len(rows) + 1, feature.length), held_dtype(feature))  # The last row takes all unwanted ones.
    for part, end in zip(parts, ends, strict=True):
        placed[places[end - len(part) : end]] = part
    return placed[:-1]


def _take_lists(column: Lists, rows: np.ndarray, values: int) -> np.ndarray:
    """Arrow copies a string at once, where NumPy would need an index for each value."""
    import pyarrow as pa

    from recprep.transforms.core import arrow

    packed = arrow.from_byte_ranges(column.values.view(np.uint8), column.splits * column.values.itemsize)
    taken = packed.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))
    return np.frombuffer(taken.buffers()[2], column.values.dtype, values) if values else column.values[:0].copy()


def final(column: Column, feature: Feature) -> Any:
    """A gathered column as a trainer gets it."""
    if isinstance(column, Lists):
        values, lengths = column.ragged()
        return Ragged(final(values, feature), lengths)
    if feature.dtype != "bfloat16":
        return column
    import ml_dtypes

    return column.view(ml_dtypes.bfloat16)
