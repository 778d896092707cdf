"""Carries out the shared order with NumPy and a few threads, up to a table for each batch."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.reader.arrays.shards import read_rows
from recprep.pipelines.reader.arrays.tables import Table, count, cut, gather, join
from recprep.pipelines.reader.files import checked_paths
from recprep.pipelines.reader.lanes import Lanes
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.streams import Streams
from recprep.pipelines.reader.windows import Epoch
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import GROUP
from recprep.transforms.core.maths.arrays import NumPyMaths

T = TypeVar("T")

_MOST_THREADS = 8


class Rows:
    def __init__(self, plan: ReadPlan) -> None:
        self._plan, self._lanes, self._columns = plan, Lanes(plan), plan.schema.columns
        self._streams = Streams(NumPyMaths, plan, self._lanes)
        self._paths = checked_paths(plan.pieces, plan.options.cache_dir)
        self._cache: list[list[Table]] = []
        if plan.options.cache:
            spans = [(number, piece.first, piece.first + piece.rows) for number, piece in enumerate(plan.pieces)]
            self._cache = storage.each(lambda span: list(self._read(*span)), spans)

    def batches(self, run: int, first: int) -> Iterator[Table]:
        """This process's table for each global batch of a pass, from `first` on."""
        options, schedule = self._plan.options, self._plan.schedule
        size, held = schedule.share * len(options.own_replicas), None
        # Reading from afar mostly waits.
        usual = min(os.cpu_count() or 1, _MOST_THREADS) if storage.is_local(self._paths[0]) else _MOST_THREADS
        settings = [options.map_num_parallel_calls, options.interleave_num_parallel_calls]
        with _threads(max(usual if each in (None, -1) else each or 1 for each in settings)) as threads:
            epochs = range(*schedule.epochs_of(NumPyMaths, first, schedule.steps))
            for table in ahead(window for number in epochs for window in self._windows(threads, run, number, first)):
                if held:
                    table = {name: join([held[name], column]) for name, column in table.items()}
                whole = count(table) // size * size if schedule.last_batch == "carry" else count(table)
                yield from (cut(table, at, at + size) for at in range(0, whole, size))
                held = cut(table, whole, count(table)) if whole < count(table) else None

    def _windows(self, threads: ThreadPoolExecutor, run: int, number: int, first: int) -> Iterator[Table]:
        epoch = Epoch(NumPyMaths, self._plan, self._lanes, run, number, first, self._plan.schedule.steps)
        sizes = np.diff(epoch.given, axis=0)
        streams = [_in_sizes(self._tables(epoch, at), sizes[:, at].tolist()) for at in range(self._lanes.streams)]
        for window in range(len(sizes)):
            index = threads.submit(epoch.index, window)
            if parts := [part for some in threads.map(next, streams) for part in some]:
                columns = ([part[name] for part in parts] for name in self._columns)
                rows = [index.result()] * len(self._columns)
                yield dict(zip(self._columns, threads.map(gather, columns, rows, self._columns.values()), strict=True))

    def _tables(self, epoch: Epoch, stream: int) -> Iterator[Table]:
        for visit in zip(*self._streams.visits(epoch, stream), strict=True):
            for span in zip(*(each.tolist() for each in self._streams.spans(epoch, stream, *visit)), strict=True):
                yield from self._read(*span)

    def _read(self, number: int, first: int, stop: int) -> Iterator[Table]:
        piece = self._plan.pieces[number]
        if not self._cache:
            for table in read_rows(piece, self._paths[number], self._columns, first, stop):
                if self._plan.schema.groups:
                    table[GROUP] = np.asarray(table[GROUP], np.int64) + self._plan.group_offsets[number]
                yield table
            return
        end = piece.first
        for table in self._cache[number]:
            start, end = end, end + count(table)
            if start < stop and first < end:
                yield cut(table, max(first - start, 0), stop - start)


def _in_sizes(tables: Iterator[Table], sizes: list[int]) -> Iterator[list[Table]]:
    table, used = Table(), 0
    for size in sizes:
        parts = []
        while size:
            if not table or used == count(table):
                table, used = next(tables), 0
            parts.append(cut(table, used, used + size))
            used, size = used + count(parts[-1]), size - count(parts[-1])
        yield parts


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made on another thread while the one before is in use."""
    with _threads(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def in_one_process(batches: Iterable[T]) -> Iterator[T]:
    """The same batches. A forked process lacks the threads that make them, and would wait for those forever."""
    process = os.getpid()
    for batch in batches:
        yield batch
        if os.getpid() != process:
            raise ConfigError(
                "This loop over the dataset began before the process was forked, and cannot go on in the new one. "
                "Begin a loop there. To go on from the same batch, first pass `state_dict()` to `load_state_dict`."
            )


@contextlib.contextmanager
def _threads(most: int) -> Iterator[ThreadPoolExecutor]:
    """It does not wait for them at the end, since the garbage collector may close an iterator from one of them."""
    threads = ThreadPoolExecutor(most)
    try:
        yield threads
    finally:
        threads.shutdown(wait=False)
