"""Sorting more rows than fit in memory: workers write sorted runs, and each reader takes one key range of all runs.

Beam's GroupByKey carries only references to the ranges on the DirectRunner, which would hold the rows in memory.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pydantic

from recprep.pipelines import storage
from recprep.transforms.step import ORDER

RUN_BYTES = 48 << 20
_BIN_BITS = 12
_BIN_WIDTH = 2 ** (64 - _BIN_BITS)


class Run(pydantic.BaseModel):
    """An Arrow file of one batch. If it has an `ORDER` column of hashes, it is sorted by that."""

    path: str
    rows: int
    bytes: int
    histogram: list[int] = []
    """Rows by the highest bits of their `ORDER`."""


class Slice(NamedTuple):
    path: str
    start: int
    stop: int
    content: pa.RecordBatch | None = None
    """The rows themselves, where the runner moves them better than many small reads of the file would."""

    def read(self) -> pa.RecordBatch:
        return read_run(self.path)[self.start : self.stop] if self.content is None else self.content


def keys_of(batch: pa.RecordBatch) -> np.ndarray:
    return batch.column(ORDER).to_numpy()


def merge(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """The rows in one batch, by `ORDER` if they have it. Equal keys keep their order."""
    whole = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    if ORDER not in whole.schema.names:
        return whole
    keys = keys_of(whole)
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():  # The stable sort is several times slower.
        order = np.argsort(keys, kind="stable")
    return whole.take(order)


def write_run(path: str, batches: Sequence[pa.RecordBatch]) -> Run:
    rows = merge(batches)
    with storage.create(path) as stream, pa.ipc.new_file(stream, rows.schema) as writer:
        writer.write_batch(rows)
    run = Run(path=path, rows=len(rows), bytes=rows.nbytes)
    if ORDER in rows.schema.names:
        bins = (keys_of(rows) >> (64 - _BIN_BITS)) + 2 ** (_BIN_BITS - 1)
        run.histogram = np.bincount(bins, minlength=2**_BIN_BITS).tolist()
    return run


def read_run(path: str) -> pa.RecordBatch:
    return pa.ipc.open_file(pa.memory_map(path) if storage.is_local(path) else storage.read(path)).get_batch(0)


def even_bounds(histogram: np.ndarray, parts: int) -> np.ndarray:
    """The keys that divide the rows into equal parts. Hashes are taken to lie evenly within a bin."""
    before = np.cumsum(histogram) - histogram
    ranks = np.arange(1, parts) * int(histogram.sum()) // parts
    bins = np.searchsorted(before + histogram, ranks, "right")
    within = ((ranks - before[bins]) / histogram[bins] * _BIN_WIDTH).astype(np.int64)
    return (bins - 2 ** (_BIN_BITS - 1)) * _BIN_WIDTH + within


def cut_run(path: str, bounds: np.ndarray, first_row: int | None, inline: bool) -> Iterator[tuple[int, Slice]]:
    """The run's share of each part. `bounds` are keys, or with the run's `first_row`, row numbers."""
    rows = read_run(path)
    cuts = np.searchsorted(keys_of(rows), bounds) if first_row is None else np.clip(bounds - first_row, 0, len(rows))
    edges = np.concatenate([[0], cuts, [len(rows)]])
    for part in np.flatnonzero(np.diff(edges)).tolist():
        start, stop = int(edges[part]), int(edges[part + 1])
        # A slice would pickle its whole parent.
        yield part, Slice(path, start, stop, rows.take(np.arange(start, stop)) if inline else None)


def merge_slices(slices: Sequence[Slice], bounds: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """The rows of sorted slices in order, holding only those between two `bounds` in memory."""
    for low, high in zip([None, *bounds], [*bounds, None], strict=True):
        parts = []
        for rows in map(Slice.read, slices):
            start, stop = (None if key is None else np.searchsorted(keys_of(rows), key) for key in (low, high))
            if len(part := rows[start:stop]):
                parts.append(pa.concat_batches([part]))  # A copy, so that the file is let go.
        if parts:
            yield merge(parts)
