"""Cuts rows into blocks of bounded size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.dataset.layouts.columnar_format import ITEM_BYTES, row_bytes, varies
from recprep.schemas.features import Feature, Schema
from recprep.transforms.core import arrow


class RowRange(NamedTuple):
    """Some rows of a batch. Slicing the batch would cost something for each of its columns."""

    batch: pa.RecordBatch
    start: int
    stop: int

    def rows(self) -> pa.RecordBatch:
        return self.batch[self.start : self.stop]


class BlockCutter:
    """A block ends at `most_rows`, at `most_bytes` of fixed-length values, or with the row at which its lists and
    strings reach `most_bytes`. So the blocks do not depend on how the rows were batched."""

    def __init__(self, schema: Schema, most_rows: int, most_bytes: int) -> None:
        self._features = schema.columns
        self._variable = {name: each for name, each in self._features.items() if varies(each)}
        self._most_rows, self._most_bytes = min(max(most_bytes // row_bytes(schema), 1), most_rows), most_bytes
        self._held: list[RowRange] = []
        self._held_rows = self._held_bytes = 0
        self.bytes, self._row_bytes = 0, row_bytes(schema)
        """The size in memory of the blocks so far."""

    def add(self, rows: pa.RecordBatch) -> Iterator[RowRange]:
        rows = rows.select(list(self._features))
        ends = np.zeros(len(rows) + 1, np.int64)
        for name, feature in self._variable.items():
            ends += Column.of(rows.column(name), feature).variable_bytes(len(rows))
        first = 0
        while first < len(rows):
            by_size = int(np.searchsorted(ends, ends[first] + self._most_bytes - self._held_bytes))
            stop = min(first + self._most_rows - self._held_rows, by_size, len(rows))
            self._held.append(RowRange(rows, first, stop))
            self._held_rows += stop - first
            self._held_bytes += int(ends[stop] - ends[first])
            if self._held_rows == self._most_rows or self._held_bytes >= self._most_bytes:
                yield from self.finish()
            first = stop

    def finish(self) -> list[RowRange]:
        self.bytes += self._held_rows * self._row_bytes + self._held_bytes
        held, self._held, self._held_rows, self._held_bytes = self._held, [], 0, 0
        if len(held) <= 1:
            return held
        whole = pa.concat_batches([part.rows() for part in held])
        return [RowRange(whole, 0, len(whole))]


class Column(NamedTuple):
    feature: Feature
    row_splits: np.ndarray | None
    value_bounds: np.ndarray | None
    values: np.ndarray

    @classmethod
    def of(cls, column: pa.Array, feature: Feature) -> "Column":
        values, splits = arrow.flat_values(column)
        assert values.type == arrow.arrow_type(feature.dtype, 1), "kernels read the values by address"
        if feature.dtype != "bytes":
            return cls(feature, splits, None, arrow.numbers(values))
        data, bounds = arrow.byte_ranges(values)
        return cls(feature, splits, bounds, data)

    def variable_bytes(self, rows: int) -> np.ndarray:
        """What the lists and strings before each row take up in memory, and then their total."""
        items = np.arange(rows + 1) * self.feature.length if self.row_splits is None else self.row_splits
        listed = items * (ITEM_BYTES[self.feature.dtype] if self.feature.ragged else 0)
        return listed if self.value_bounds is None else listed + self.value_bounds[items]
