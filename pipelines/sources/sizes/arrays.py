"""The size of each row of an Arrow array once its dictionaries, runs and views are laid out, found without doing so."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.base import CHUNK_BYTES
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES, cell_too_large

VALUE_BYTES = 8
"""A decoded number, or the offset of a text."""

_OFFSETS = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}
_VIEWS = (pa.string_view(), pa.binary_view())
_PLAIN_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)


def row_bytes(column: pa.Array, value_bytes: int = VALUE_BYTES) -> np.ndarray:
    """The bytes of each row's texts, and `value_bytes` for each of its values.

    >>> row_bytes(pa.array([["ab", "ab"], [], ["c"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), 1).tolist()
    [6, 1, 2]
    """
    kind, count, first = column.type, len(column), column.offset
    if not count:
        return np.zeros(0, np.int64)
    if kind in _OFFSETS:
        offsets = np.frombuffer(column.buffers()[1], _OFFSETS[kind], first + count + 1)[first:]
        return np.subtract(offsets[1:], offsets[:-1], dtype=np.int64) + value_bytes
    if kind in _VIEWS:
        lengths = np.frombuffer(column.buffers()[1], np.int32, 4 * (first + count))[4 * first :: 4]
        return np.where(column.is_valid(), lengths, 0).astype(np.int64) + value_bytes
    if isinstance(kind, pa.BaseExtensionType):
        return row_bytes(column.storage, value_bytes)
    if pa.types.is_dictionary(kind):
        entries = np.append(row_bytes(column.dictionary, value_bytes), value_bytes)
        if value_bytes == VALUE_BYTES:  # To decode it, Arrow takes room for an average entry in every row.
            entries = np.maximum(entries, int(entries.mean()))
        return entries[column.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if pa.types.is_run_end_encoded(kind):
        runs_of_rows = np.searchsorted(column.run_ends.to_numpy(), np.arange(first, first + count), "right")
        return row_bytes(column.values, value_bytes)[runs_of_rows]
    if pa.types.is_struct(kind):
        members = (row_bytes(column.field(index), value_bytes) for index in range(kind.num_fields))
        return sum(members, np.zeros(count, np.int64))
    if kind.num_fields and not pa.types.is_union(kind):
        return np.maximum(_list_bytes(column, value_bytes), value_bytes)
    return np.full(count, value_bytes + (kind.byte_width if pa.types.is_fixed_size_binary(kind) else 0))


def _list_bytes(lists: pa.Array, value_bytes: int) -> np.ndarray:
    if isinstance(lists.type, pa.FixedSizeListType):
        bounds = (lists.offset + np.arange(len(lists) + 1)) * lists.type.list_size
        starts, stops = bounds[:-1], bounds[1:]
    elif isinstance(lists.type, _LIST_VIEWS):
        starts = lists.offsets.to_numpy().astype(np.int64)
        stops = starts + lists.sizes.to_numpy()
    else:
        bounds = lists.offsets.to_numpy().astype(np.int64)
        starts, stops = bounds[:-1], bounds[1:]
    if _is_number(lists.values.type):
        return (stops - starts) * value_bytes
    first = starts.min()
    totals = np.append(0, row_bytes(lists.values[first : stops.max()], value_bytes).cumsum())
    return totals[stops - first] - totals[starts - first]


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)


def runs(sizes: np.ndarray) -> list[tuple[int, int]]:
    """Consecutive rows of these sizes, each run about `CHUNK_BYTES` or one row.

    >>> runs(np.array([1, 1, 3, 1, 1]) * CHUNK_BYTES // 2)
    [(0, 2), (2, 3), (3, 4), (4, 5)]
    """
    chunks = (sizes.cumsum() - sizes) // CHUNK_BYTES
    return list(itertools.pairwise([0, *(np.flatnonzero(np.diff(chunks)) + 1).tolist(), len(sizes)]))


class BatchCutter:
    """Cuts batches by their decoded size, and refuses a cell over the limit. It measures rows only where it must."""

    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._schema: pa.Schema | None = None
        self._growing: list[int] = []
        self.has_dictionaries = False
        """Whether the last batch has any."""

    def cut(self, batch: pa.RecordBatch, path: str, first_row: int) -> Iterator[tuple[int, pa.RecordBatch, int]]:
        """Each slice's start, the slice, and about how many bytes it decodes to."""
        if self._schema is None or not batch.schema.equals(self._schema):
            self._schema = batch.schema
            self._growing = [index for index, kind in enumerate(batch.schema.types) if _may_grow(kind)]
            self.has_dictionaries = any("dictionary<" in str(kind) for kind in set(batch.schema.types))
        if not len(batch):
            return
        stored = batch.get_total_buffer_size()
        growth = {index: _most_growth(batch.column(index)) for index in self._growing}
        for index in range(batch.num_columns) if stored > MAX_CELL_BYTES else self._growing:
            column = batch.column(index)
            is_small = growth.get(index, 0) + column.get_total_buffer_size() <= MAX_CELL_BYTES
            if is_small or _has_small_lists(column):
                continue
            if len(large := np.flatnonzero(row_bytes(column, 1) > MAX_CELL_BYTES)):
                raise cell_too_large(f"{path}, row {first_row + large[0] + 1}", batch.schema.names[index])
        size = stored + sum(growth.values())
        for start in range(0, len(batch), self._most_rows):
            rows = batch.slice(start, self._most_rows)
            if size <= 2 * CHUNK_BYTES:
                yield start, rows, size * len(rows) // len(batch)
                continue
            sizes = sum(map(row_bytes, rows.columns), np.zeros(len(rows), np.int64))
            for first, stop in runs(sizes) if sizes.sum() > 2 * CHUNK_BYTES else [(0, len(rows))]:
                yield start + first, rows[first:stop], int(sizes[first:stop].sum())


def _has_small_lists(column: pa.Array) -> bool:
    """Whether it has plain lists, and even the longest would be a small cell if it held only the longest value."""
    if not isinstance(column.type, pa.ListType | pa.LargeListType):
        return False
    values = column.values.dictionary if pa.types.is_dictionary(column.type.value_type) else column.values
    if values.type in _OFFSETS:
        widest = pc.max(pc.binary_length(values)).as_py() or 0
    elif pa.types.is_primitive(values.type):
        widest = values.type.bit_width // 8
    else:
        return False
    return bool((pc.max(column.value_lengths()).as_py() or 0) * (widest + VALUE_BYTES) <= MAX_CELL_BYTES)


def _may_grow(kind: pa.DataType) -> bool:
    """Whether its buffers say little about its size: rows may share values, and a list's numbers become wider."""
    return bool(kind.num_fields) or isinstance(kind, (pa.DictionaryType, pa.BaseExtensionType)) or kind in _VIEWS


def _most_growth(column: pa.Array) -> int:
    """At least the bytes that decoding adds to a column's buffers."""
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type in _OFFSETS:
        return len(column) * (int(row_bytes(column.dictionary, 0).max(initial=0)))
    if isinstance(kind, _PLAIN_LISTS) and not _may_grow(kind.value_type):
        return len(column.values) * VALUE_BYTES
    if isinstance(kind, _PLAIN_LISTS) and pa.types.is_dictionary(kind.value_type):
        return len(column.values) * VALUE_BYTES + _most_growth(column.values)
    return int(row_bytes(column).sum())
