"""The `columnar` layout: one record a block of rows, column by column, with integers in their narrowest width."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from recprep.pipelines.dataset.layouts.blocks import BlockCutter, Column, RowRange
from recprep.pipelines.dataset.layouts.columnar_format import BLOCK_BYTES, MAX_BLOCK_ROWS, roles
from recprep.pipelines.kernels import framing
from recprep.schemas.features import Feature, Schema
from recprep.transforms.core.memory import address, copy, kernel, peek64, poke8, poke16, poke32, poke64

_ROW_LENGTHS, _VALUE_LENGTHS, _INTEGERS, _AS_THEY_ARE = range(4)


class ColumnarEncoder:
    def __init__(self, schema: Schema) -> None:
        self._features, self._blocks = schema.columns, BlockCutter(schema, MAX_BLOCK_ROWS, BLOCK_BYTES)

    def encode(self, rows: pa.RecordBatch) -> Iterator[np.ndarray]:
        return self._records(self._blocks.add(rows))

    def finish(self) -> Iterator[np.ndarray]:
        return self._records(self._blocks.finish())

    def _records(self, blocks: Iterable[RowRange]) -> Iterator[np.ndarray]:
        batch = None
        for block in blocks:
            if block.batch is not batch:
                batch, arrays = block.batch, BatchArrays(block.batch, self._features.values())
            yield arrays.record(block.start, block.stop)


class BatchArrays:
    """Where a batch has each of a record's arrays."""

    def __init__(self, batch: pa.RecordBatch, features: Iterable[Feature]) -> None:
        self._columns = list(map(Column.of, batch.columns, features))  # They keep the memory alive.
        places = []
        for feature, splits, bounds, values in self._columns:
            kinds = {"row_lengths": _ROW_LENGTHS, "value_lengths": _VALUE_LENGTHS}
            kinds["values"] = _INTEGERS if feature.dtype == "int64" else _AS_THEY_ARE
            ends = [0 if each is None else address(each) for each in (splits, bounds)]
            place = address(values), values.itemsize, feature.length, *ends
            places += [(kinds[role], *place) for role in roles(feature)]
        self._places = np.array(places, np.int64)

    def record(self, start: int, stop: int) -> np.ndarray:
        """That of some rows, with its TFRecord framing."""
        header = np.empty(1 + 2 * len(self._places), np.int32)
        size = _measure(self._places, start, stop, header)
        record = np.empty(size + framing.OVERHEAD, np.uint8)
        _write(self._places, start, stop, header, address(record))
        return record


@kernel
def _span(place: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """The address and the number of an array's items. For lengths, that is the address of the ends around them."""
    kind, values, item_size, length, splits, bounds = place
    if kind == _ROW_LENGTHS:
        return splits + 8 * start, stop - start
    first, last = (peek64(splits + 8 * start), peek64(splits + 8 * stop)) if splits else (start * length, stop * length)
    if kind == _VALUE_LENGTHS:
        return bounds + 8 * first, last - first
    if bounds:
        first, last = peek64(bounds + 8 * first), peek64(bounds + 8 * last)
    return values + item_size * first, last - first


@kernel
def _integer(at: int, item: int, are_ends: bool) -> int:
    return peek64(at + 8 * item + 8) - peek64(at + 8 * item) if are_ends else peek64(at + 8 * item)


@kernel
def _measure(places: np.ndarray, start: int, stop: int, header: np.ndarray) -> int:
    """Fills in the header, and returns the record's size."""
    header[0], size = stop - start, 4 * len(header)
    for array in range(len(places)):
        kind, width = places[array, 0], places[array, 2]
        at, count = _span(places[array], start, stop)
        if kind != _AS_THEY_ARE:
            bits = 0
            for item in range(count):
                value = _integer(at, item, kind != _INTEGERS)
                bits |= value ^ (value << 1)  # Its highest bit is the one that a narrower sign bit would take.
            width = 1 if not bits >> 8 else 2 if not bits >> 16 else 4 if not bits >> 32 else 8
        header[1 + array], header[1 + len(places) + array] = count * width, width
        size += count * width
    return size


@kernel
def _write(places: np.ndarray, start: int, stop: int, header: np.ndarray, record: int) -> None:
    out = record + framing.HEADER + 4 * len(header)
    copy(record + framing.HEADER, header.ctypes.data, 4 * len(header))
    for array in range(len(places)):
        kind, width = places[array, 0], header[1 + len(places) + array]
        at, count = _span(places[array], start, stop)
        if kind == _AS_THEY_ARE:
            copy(out, at, count * width)
        else:
            _narrow(at, count, kind != _INTEGERS, width, out)
        out += count * width
    framing.seal(record, out - record - framing.HEADER)


@kernel
def _narrow(at: int, count: int, are_ends: bool, width: int, out: int) -> None:
    if width == 1:
        for item in range(count):
            poke8(out + item, _integer(at, item, are_ends))
    elif width == 2:
        for item in range(count):
            poke16(out + 2 * item, _integer(at, item, are_ends))
    elif width == 4:
        for item in range(count):
            poke32(out + 4 * item, _integer(at, item, are_ends))
    else:
        for item in range(count):
            poke64(out + 8 * item, _integer(at, item, are_ends))
