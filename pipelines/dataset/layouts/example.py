"""The `example` layout: one `tf.train.Example` a row, with features in schema order so that the bytes repeat."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recprep.pipelines.dataset.layouts.example_format import encoding
from recprep.pipelines.kernels import framing, wire
from recprep.pipelines.kernels.wire import delimited_size, varint_size, write_delimited, write_varint
from recprep.schemas.features import Feature, Schema
from recprep.transforms.core import arrow
from recprep.transforms.core.memory import address, copy, kernel, peek32, peek64, poke32, poke64

_BLOCK_BYTES = 1 << 20
_TILE = 32
_SHORT = 128
_SLACK = 8  # Names are copied in whole words.


class ExampleEncoder:
    def __init__(self, schema: Schema) -> None:
        self._columns = schema.columns
        self._names = [np.frombuffer(name.encode() + bytes(_SLACK), np.uint8) for name in self._columns]

    def encode(self, rows: pa.RecordBatch) -> Iterator[np.ndarray]:
        parts = [_parts(rows.column(name), feature) for name, feature in self._columns.items()]
        columns = np.array(
            [
                [
                    address(part) if isinstance(part, np.ndarray) else part
                    for part in (*column, name, len(name) - _SLACK)
                ]
                for column, name in zip(parts, self._names, strict=True)
            ],
            np.int64,
        )
        scratch = np.empty((len(columns) + 2, _TILE), np.int64)
        row, capacity = 0, _BLOCK_BYTES
        while row < len(rows):
            block = np.empty(capacity + _SLACK, np.uint8)
            row, used, needed = _write_rows(columns, row, len(rows), scratch, address(block), capacity)
            capacity = max(_BLOCK_BYTES, needed)
            yield block[:used]

    def finish(self) -> list[np.ndarray]:
        return []


def _parts(column: pa.Array, feature: Feature) -> tuple[np.ndarray | int, ...]:
    """A column as the kernels see it: kind, values, width, splits, bounds and item size, with 0 for what it lacks.

    Row `i` has `width` items, or those that `splits` gives. An item is an int64, a string within `bounds`, or else
    `item size` bytes to copy.
    """
    values, row_splits = arrow.flat_values(column)
    splits = 0 if row_splits is None else row_splits
    if encoding(feature) == "bytes_list":
        data, bounds = arrow.byte_ranges(values)
        return wire.BYTES_LIST, data, feature.length, splits, bounds, 0
    numbers = values.to_numpy(zero_copy_only=False)
    if encoding(feature) == "int64_list":
        return wire.INT64_LIST, numbers.astype(np.int64, copy=False), feature.length, splits, 0, 0
    if encoding(feature) == "bits":
        bits = np.packbits(numbers.reshape(-1, feature.length), axis=1, bitorder="little")
        return wire.BYTES_LIST, bits, bits.shape[1], 0, 0, 1
    kind = wire.FLOAT_LIST if encoding(feature) == "float_list" else wire.BYTES_LIST
    return kind, numbers, feature.length, splits, 0, numbers.itemsize


@kernel
def _items(splits: int, width: int, row: int) -> tuple[int, int]:
    if splits:
        return peek64(splits + 8 * row), peek64(splits + 8 * row + 8)
    return row * width, (row + 1) * width


@kernel
def _nested_sizes(name_size: int, bounds: int, content: int) -> tuple[int, int, int]:
    """The sizes of the list, of the feature around it, and of the map entry around that."""
    values = content if bounds else delimited_size(content)
    feature = delimited_size(values)
    return values, feature, delimited_size(name_size) + delimited_size(feature)


@kernel
def _measure_column(column: np.ndarray, first_row: int, contents: np.ndarray, totals: np.ndarray) -> None:
    """Notes the size of each row's values in `contents`, and adds that of its whole entry to `totals`."""
    kind, values, width, splits, bounds, item_size, _, name_size = column
    wrapping = delimited_size(_nested_sizes(name_size, bounds, 0)[2])
    for row in range(len(totals)):
        first, last = _items(splits, width, first_row + row)
        size = (last - first) * item_size
        if kind == wire.INT64_LIST:
            for item in range(first, last):
                size += varint_size(peek64(values + 8 * item))
        elif bounds:
            for item in range(first, last):
                size += delimited_size(peek64(bounds + 8 * item + 8) - peek64(bounds + 8 * item))
        contents[row] = size
        short = size + wrapping < _SHORT
        totals[row] += size + wrapping if short else delimited_size(_nested_sizes(name_size, bounds, size)[2])


@kernel
def _write_column(column: np.ndarray, first_row: int, contents: np.ndarray, cursors: np.ndarray) -> None:
    kind, values, width, splits, bounds, item_size, name, name_size = column
    empty_list, empty_feature, empty_entry = _nested_sizes(name_size, bounds, 0)
    # In a short entry every size is one byte, so the tags and sizes on either side of the name are one word each.
    before = 0x0A000A | empty_entry << 8 | name_size << 24
    after = 0x0A00000012 | empty_feature << 8 | (8 * kind + wire.DELIMITED) << 16 | empty_list << 24
    for row in range(len(cursors)):
        at, content = cursors[row], contents[row]
        if content + empty_entry < _SHORT:
            poke32(at, before + (content << 8))
            at = _write_name(at + 4, name, name_size)
            poke64(at, after + content * 0x010001000100)
            at += 4 if bounds else 6
        else:
            list_size, feature_size, entry_size = _nested_sizes(name_size, bounds, content)
            at = _write_name(write_delimited(write_delimited(at, 1, entry_size), 1, name_size), name, name_size)
            at = write_delimited(write_delimited(at, 2, feature_size), kind, list_size)
            at = at if bounds else write_delimited(at, 1, content)
        cursors[row] = at + content
        first, last = _items(splits, width, first_row + row)
        if kind == wire.INT64_LIST:
            for item in range(first, last):
                at = write_varint(at, peek64(values + 8 * item))
        elif bounds:
            for item in range(first, last):
                start, stop = peek64(bounds + 8 * item), peek64(bounds + 8 * item + 8)
                at = write_delimited(at, 1, stop - start)
                copy(at, values + start, stop - start)
                at += stop - start
        elif content == 4:
            poke32(at, peek32(values + first * item_size))
        else:
            copy(at, values + first * item_size, content)


@kernel
def _write_name(at: int, name: int, size: int) -> int:
    word = 0
    while word < size:
        poke64(at + word, peek64(name + word))
        word += 8
    return at + size


@kernel
def _write_rows(
    columns: np.ndarray, first_row: int, rows: int, scratch: np.ndarray, out: int, capacity: int
) -> tuple[int, int, int]:
    """Writes tiles of rows while they fit. Returns the next row, the bytes used, and those that the next tile needs.

    Within a tile it goes column by column, which keeps each loop's branches predictable. A write may run up to a word
    past its end, into the row's next entry or the framing, which are written later.
    """
    used = 0
    for row in range(first_row, rows, _TILE):
        totals, cursors = scratch[-1, : min(_TILE, rows - row)], scratch[-2, : min(_TILE, rows - row)]
        totals.fill(0)
        for column in range(len(columns)):
            _measure_column(columns[column], row, scratch[column], totals)
        needed = 0
        for total in totals:
            needed += delimited_size(total) + framing.OVERHEAD
        if used + needed > capacity:
            return row, used, needed
        at = out + used
        for each in range(len(totals)):
            cursors[each] = write_delimited(at + framing.HEADER, 1, totals[each])
            at += delimited_size(totals[each]) + framing.OVERHEAD
        for column in range(len(columns)):
            _write_column(columns[column], row, scratch[column], cursors)
        for total in totals:
            framing.seal(out + used, delimited_size(total))
            used += delimited_size(total) + framing.OVERHEAD
    return rows, used, 0
