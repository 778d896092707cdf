"""Reads one range of keys from many runs, in order. It holds `MERGE_BYTES` and a block a layer, whatever the keys."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.stages.shuffle.pages import Layer, Page, listed_runs
from recprep.pipelines.stages.shuffle.runs import SUBORDER, Run, RunReader, sort_rows
from recprep.transforms.core.step import ORDER

MERGE_BYTES = 64 << 20

Adapt = Callable[[int, pa.RecordBatch], pa.RecordBatch]
"""Gives a block of the layer with some number the columns that all layers must have."""


class KeyRange(NamedTuple):
    """From `low` up to `high`, which is left out. None leaves an end open."""

    low: int | None = None
    high: int | None = None

    def meets(self, run: Run | Page) -> bool:
        return (self.low is None or run.high >= self.low) and (self.high is None or run.low < self.high)

    def within(self, keys: np.ndarray) -> tuple[int, int]:
        start, stop = (None if end is None else int(keys.searchsorted(end)) for end in self)
        return start or 0, len(keys) if stop is None else stop


class _Block(NamedTuple):
    key: int
    suborder: int
    layer: int
    run: int
    number: int
    bytes: int


def merged(layers: Sequence[Layer], keys: KeyRange, adapt: Adapt | None = None) -> Iterator[pa.RecordBatch]:
    """Equal keys come in the order of the layers. The rows of one key may span several batches."""
    return map(sort_rows, unsorted(layers, keys, adapt))


def unsorted(layers: Sequence[Layer], keys: KeyRange, adapt: Adapt | None = None) -> Iterator[list[pa.RecordBatch]]:
    """For each batch of `merged`, its rows from each layer."""
    runs = [(number, run) for number, layer in enumerate(listed_runs(layers, keys.meets)) for run in layer]
    # A disk hardly waits, and each further thread's allocator would keep the memory that its blocks took.
    each: Any = map if all(storage.is_local(run.path) for _, run in runs[:1]) else storage.each
    readers = list(each(RunReader, [run for _, run in runs]))
    blocks = []
    for number, ((layer, _), reader) in enumerate(zip(runs, readers, strict=True)):
        start, stop = keys.within(reader.first_keys)
        index = zip(reader.first_keys.tolist(), reader.first_suborders.tolist(), np.diff(reader.offsets), strict=True)
        found = [_Block(key, suborder, layer, number, at, size) for at, (key, suborder, size) in enumerate(index)]
        blocks += found[max(start - 1, 0) : stop]
    blocks.sort()

    def read(wanted: list[_Block]) -> list[pa.RecordBatch]:
        whole = readers[wanted[0].run].blocks(wanted[0].number, wanted[-1].number + 1)
        for end in (0, -1):
            whole[end] = whole[end][slice(*keys.within(whole[end][ORDER].to_numpy()))]
        return [adapt(wanted[0].layer, block) for block in whole] if adapt else whole

    held: dict[int, list[pa.RecordBatch]] = defaultdict(list)
    ends = np.cumsum([block.bytes for block in blocks])
    cuts = [*(np.flatnonzero(np.diff(ends // MERGE_BYTES)) + 1).tolist(), len(blocks)]
    for start, stop in zip([0, *cuts], cuts, strict=False):
        by_run = [list(same) for _, same in groupby(sorted(blocks[start:stop], key=_place), lambda block: block.run)]
        found_blocks = list(each(read, by_run))
        for wanted in by_run:
            held[wanted[0].layer] += found_blocks.pop(0)
        ready = [rows for layer in sorted(held) for rows in _take(held[layer], layer, blocks[stop : stop + 1])]
        if any(map(len, ready)):
            yield ready


def with_whole_keys(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Moves the cuts between sorted batches, so that no key spans two. For keys whose rows are few."""
    last = None
    for rows in batches:
        if last is not None:
            keys = last[ORDER].to_numpy()
            if cut := int(keys.searchsorted(keys[-1])):
                yield last[:cut]
            rows = pa.concat_batches([last[cut:], rows])
        last = rows
    if last is not None:
        yield last


def _place(block: _Block) -> tuple[int, int]:
    return block.run, block.number


def _take(held: list[pa.RecordBatch], layer: int, unread: Sequence[_Block]) -> list[pa.RecordBatch]:
    """Takes out a layer's rows that come before all unread ones. Only its last block can hold others."""
    taken, held[:] = held[:], []
    if taken and unread:
        (limit,), rows = unread, taken.pop()
        start, stop = (int(rows[ORDER].to_numpy().searchsorted(limit.key, side)) for side in ("left", "right"))
        ties = rows[SUBORDER].to_numpy()[start:stop] if SUBORDER in rows.schema.names else np.zeros(stop - start, int)
        cut = start + int(ties.searchsorted(limit.suborder, "right" if layer <= limit.layer else "left"))
        taken.append(rows[:cut])
        held += [pa.concat_batches([rows[cut:]])] if cut < len(rows) else []  # A copy, which lets go of its neighbours.
    return taken
