"""The `example` layout: one `tf.train.Example` a row, with features in schema order so that the bytes repeat."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recprep.pipelines.layouts.example_format import encoding
from recprep.pipelines.records import framing, wire
from recprep.pipelines.records.memory import address, copy, kernel, peek32, peek64, poke32, poke64
from recprep.pipelines.records.wire import delimited_size, varint_size, write_delimited, write_varint
from recprep.schemas.features import Feature, Schema
from recprep.transforms import arrow

# A column, as the kernels see it. Row `i` has the items `i * WIDTH` onwards, or those that `SPLITS` gives.
# An item is an int64, a string (with `BOUNDS`), or else `ITEM_SIZE` bytes to copy.
_KIND, _VALUES, _WIDTH, _SPLITS, _BOUNDS, _ITEM_SIZE, _NAME, _NAME_SIZE = range(8)
_BLOCK_BYTES = 1 << 20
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
        sizes = np.empty(len(columns), np.int64)
        row, capacity = 0, _BLOCK_BYTES
        while row < len(rows):
            block = np.empty(capacity + _SLACK, np.uint8)
            row, used, needed = _write_rows(columns, row, len(rows), sizes, address(block), capacity)
            capacity = max(_BLOCK_BYTES, needed)
            yield block[:used]

    def finish(self) -> list[np.ndarray]:
        return []


def _parts(column: pa.Array, feature: Feature) -> tuple[np.ndarray | int, ...]:
    """A column's `_KIND` to `_ITEM_SIZE`."""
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
def _items(columns: np.ndarray, column: int, row: int) -> tuple[int, int]:
    splits = columns[column, _SPLITS]
    if splits:
        return peek64(splits + 8 * row), peek64(splits + 8 * row + 8)
    return row * columns[column, _WIDTH], (row + 1) * columns[column, _WIDTH]


@kernel
def _content_size(columns: np.ndarray, column: int, row: int) -> int:
    first, last = _items(columns, column, row)
    size, bounds = (last - first) * columns[column, _ITEM_SIZE], columns[column, _BOUNDS]
    if columns[column, _KIND] == wire.INT64_LIST:
        for item in range(first, last):
            size += varint_size(peek64(columns[column, _VALUES] + 8 * item))
    elif bounds:
        for item in range(first, last):
            size += delimited_size(peek64(bounds + 8 * item + 8) - peek64(bounds + 8 * item))
    return size


@kernel
def _nested_sizes(columns: np.ndarray, column: int, content: int) -> tuple[int, int, int]:
    """The sizes of the list, of the feature around it, and of the map entry around that."""
    values = content if columns[column, _BOUNDS] else delimited_size(content)
    feature = delimited_size(values)
    return values, feature, delimited_size(columns[column, _NAME_SIZE]) + delimited_size(feature)


@kernel
def _write_feature(at: int, columns: np.ndarray, column: int, row: int, content: int) -> int:
    values_size, feature_size, entry_size = _nested_sizes(columns, column, content)
    at = write_delimited(write_delimited(at, 1, entry_size), 1, columns[column, _NAME_SIZE])
    for word in range(0, columns[column, _NAME_SIZE], 8):
        poke64(at + word, peek64(columns[column, _NAME] + word))
    at = write_delimited(at + columns[column, _NAME_SIZE], 2, feature_size)
    at = write_delimited(at, columns[column, _KIND], values_size)
    values, bounds = columns[column, _VALUES], columns[column, _BOUNDS]
    first, last = _items(columns, column, row)
    if bounds:
        for item in range(first, last):
            start, stop = peek64(bounds + 8 * item), peek64(bounds + 8 * item + 8)
            at = write_delimited(at, 1, stop - start)
            copy(at, values + start, stop - start)
            at += stop - start
        return at
    at = write_delimited(at, 1, content)
    if columns[column, _KIND] == wire.INT64_LIST:
        for item in range(first, last):
            at = write_varint(at, peek64(values + 8 * item))
        return at
    if content == 4:
        poke32(at, peek32(values + first * columns[column, _ITEM_SIZE]))
    else:
        copy(at, values + first * columns[column, _ITEM_SIZE], content)
    return at + content


@kernel
def _write_rows(
    columns: np.ndarray, first_row: int, rows: int, sizes: np.ndarray, out: int, capacity: int
) -> tuple[int, int, int]:
    """Writes records while they fit. Returns the next row, the bytes used, and the bytes that the next row needs."""
    used = 0
    for row in range(first_row, rows):
        features_size = 0
        for column in range(len(columns)):
            sizes[column] = _content_size(columns, column, row)
            features_size += delimited_size(_nested_sizes(columns, column, sizes[column])[2])
        size = delimited_size(features_size)
        if used + size + framing.OVERHEAD > capacity:
            return row, used, size + framing.OVERHEAD
        at = write_delimited(out + used + framing.HEADER, 1, features_size)
        for column in range(len(columns)):
            at = _write_feature(at, columns, column, row, sizes[column])
        framing.seal(out + used, size)
        used += size + framing.OVERHEAD
    return rows, used, 0
