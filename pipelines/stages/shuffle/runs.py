"""A run is a file of rows, sorted by `ORDER` and then `SUBORDER` where they have those, in blocks that are read apart.

It holds each block as an Arrow message, then the schema, then the index: for each block its first keys and its offset.
A checksum follows each block, and the index.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.runners.failures import damaged
from recprep.pipelines.storage.sealed import seal_of, unseal
from recprep.transforms.core.step import ORDER
from recprep.transforms.core.views import compacted, is_view, take_rows
from recprep.transforms.keyed.sorting import stable_order

SUBORDER = "\0suborder"
RUN_BYTES = 48 << 20

_BIN_BITS = 12
_BIN_WIDTH = 2 ** (64 - _BIN_BITS)
_BLOCK_BYTES, _LARGEST_BLOCK_BYTES, _BLOCK_BYTES_A_COLUMN = 512 << 10, 2 << 20, 16 << 10


@dataclass(slots=True)
class Run:
    path: str
    rows: int
    bytes: int
    """In memory."""
    low: int
    high: int
    """The first and last `ORDER`. For rows that have none, their numbers stand in."""
    blocks: int
    footer: tuple[int, int]
    histogram: str = ""
    """Rows by the highest bits of their `ORDER`, packed."""

    def counts(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(base64.b64decode(self.histogram)), "<u4").astype(np.int64)


class RunWriter:
    """Takes rows in any order, and writes them as runs that are small enough to sort in memory."""

    def __init__(self, stem: str, durable: bool = False) -> None:
        """Runs that become part of the dataset are `durable`."""
        self._stem, self._durable = stem, durable
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0
        self._runs: list[Run] = []

    def add(self, rows: pa.RecordBatch) -> None:
        self._batches.append(rows)
        self._bytes += rows.nbytes
        if self._bytes >= RUN_BYTES:
            self.finish()

    def finish(self) -> list[Run]:
        if any(map(len, self._batches)):
            path = f"{self._stem}-{len(self._runs):05}"
            self._runs.append(write_run(path, sort_rows(self._batches), self._durable))
        self._batches, self._bytes = [], 0
        return self._runs


def sort_rows(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """The rows in one batch, by their keys. Equal keys keep their order. It empties the list, to hold one copy less."""
    whole = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    batches.clear()
    if ORDER not in whole.schema.names:
        return whole
    keys = whole[ORDER].to_numpy()
    if SUBORDER in whole.schema.names:
        return take_rows(whole, np.lexsort([whole[SUBORDER].to_numpy(), keys]))
    if (keys[1:] >= keys[:-1]).all():
        return whole
    return take_rows(whole, stable_order(keys))


def write_run(path: str, rows: pa.RecordBatch, durable: bool = False) -> Run:
    """`rows` are sorted, and there is at least one."""
    names = rows.schema.names
    keys = rows[ORDER].to_numpy() if ORDER in names else np.arange(len(rows))
    edges, offsets = [0], [0]
    with storage.create(path, durable) as stream:

        def write(data: Any) -> int:
            return stream.write(data) + stream.write(seal_of(data))

        for block in _blocks(rows):
            edges.append(edges[-1] + len(block))
            offsets.append(offsets[-1] + write(block.serialize()))
        index = np.zeros((3, len(edges)), "<i8")
        index[0, :-1] = keys[edges[:-1]]
        index[1, :-1] = rows[SUBORDER].to_numpy()[edges[:-1]] if SUBORDER in names else 0
        index[2] = offsets
        footer = offsets[-1], offsets[-1] + write(rows.schema.serialize().to_pybytes() + index.tobytes())
    size = offsets[-1] if any(map(is_view, rows.columns)) else rows.nbytes
    histogram = _histogram(keys) if ORDER in names else ""
    return Run(path, len(rows), size, int(keys[0]), int(keys[-1]), len(edges) - 1, footer, histogram)


def _blocks(rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    block_bytes = min(max(_BLOCK_BYTES, _BLOCK_BYTES_A_COLUMN * rows.num_columns), _LARGEST_BLOCK_BYTES)
    count = min(max(rows.nbytes // block_bytes, 1), len(rows))
    blocks = (rows[start:stop] for start, stop in pairwise(np.arange(count + 1) * len(rows) // count))
    return chain.from_iterable(map(_with_own_values, blocks)) if any(map(is_view, rows.columns)) else blocks


def _with_own_values(block: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """A block of views, with only the values that they show. It is halved while those make it large."""
    block = pa.record_batch(list(map(compacted, block.columns)), block.schema)
    if len(block) > 1 and block.nbytes > _LARGEST_BLOCK_BYTES:
        yield from _with_own_values(block[: len(block) // 2])
        yield from _with_own_values(block[len(block) // 2 :])
    else:
        yield block


def _histogram(keys: np.ndarray) -> str:
    lowest = (np.arange(2**_BIN_BITS) - 2 ** (_BIN_BITS - 1)) * _BIN_WIDTH
    counts = np.diff(keys.searchsorted(lowest), append=len(keys)).astype("<u4")
    return base64.b64encode(zlib.compress(counts.tobytes(), 1)).decode()


class RunReader:
    def __init__(self, run: Run) -> None:
        self._path = run.path
        footer = bytes(self._read(run.footer)[0])
        self._schema = pa.ipc.read_schema(pa.py_buffer(footer))
        index = np.frombuffer(footer[-24 * (run.blocks + 1) :], "<i8").reshape(3, -1)
        self._keyed, self.offsets = ORDER in self._schema.names, index[2]
        self.first_keys, self.first_suborders = index[0, :-1] + (0 if self._keyed else run.low), index[1, :-1]

    def blocks(self, start: int = 0, stop: int | None = None) -> list[pa.RecordBatch]:
        """Consecutive blocks, in one request. Rows that have no `ORDER` get their numbers as one."""
        offsets = self.offsets[start : None if stop is None else stop + 1].tolist()
        blocks = [pa.ipc.read_record_batch(pa.py_buffer(data), self._schema) for data in self._read(offsets)]
        if self._keyed:
            return blocks
        firsts = self.first_keys[start:stop]
        return [
            rows.append_column(ORDER, pa.array(n + np.arange(len(rows))))
            for rows, n in zip(blocks, firsts, strict=True)
        ]

    def _read(self, offsets: Sequence[int]) -> list[memoryview]:
        """What lies between each two offsets."""
        try:
            data = memoryview(storage.read_range(self._path, offsets[0], offsets[-1]))
        except FileNotFoundError:
            raise damaged(self._path) from None
        parts = [unseal(data[start - offsets[0] : stop - offsets[0]]) for start, stop in pairwise(offsets)]
        if not all(parts):
            raise damaged(self._path)
        return list(filter(None, parts))


def even_bounds(histogram: Sequence[int], parts: int) -> list[int]:
    """The keys that divide the rows into equal parts. Hashes are taken to lie evenly within a bin."""
    counts = np.array(histogram, np.int64)
    before = np.cumsum(counts) - counts
    ranks = np.array([part * int(counts.sum()) // parts for part in range(1, parts)], np.int64)
    bins = np.searchsorted(before + counts, ranks, "right")
    within = ((ranks - before[bins]) / counts[bins] * _BIN_WIDTH).astype(np.int64)
    return ((bins - 2 ** (_BIN_BITS - 1)) * _BIN_WIDTH + within).tolist()
