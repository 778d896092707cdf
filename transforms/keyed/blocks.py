"""`sweep` for a bucket with more records than fit in memory, with the same answers.

The records are stored as blocks in order of time. To a row whose windows neither start nor end in a block, a short
digest of it is as good as the block, and the same holds for a stretch of blocks. So a few rows at a time are answered
from a few blocks, and from digests whose number grows only with the logarithm of the blocks'.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recprep.transforms.keyed.grouped import group
from recprep.transforms.keyed.measures import OWN, WEIGHT, Measure, by_side, combiner, flags, with_terms
from recprep.transforms.keyed.ranges import running_sum
from recprep.transforms.keyed.records import EARLIEST, END_OF_TIME, GROUP_PLACE, PLACE, times_of
from recprep.transforms.keyed.sweep import Answers, sweep

Store = Callable[[pa.RecordBatch], Callable[[], pa.RecordBatch]]
"""Puts a batch out of memory, and returns the way to get it back."""


def stored_sides(
    measures: Sequence[Measure], sides: Mapping[str, Iterable[pa.RecordBatch]], store: Store
) -> dict[str, "Blocks"]:
    """Each side gives at least one batch, which may be empty."""
    return {side: Blocks(sides[side], by_side(measures)[side], store) for side in sides}


def sweep_blocks(measures: Sequence[Measure], stored: Mapping[str, "Blocks"]) -> Iterator[Answers]:
    tied = {measure.side for measure in measures if measure.reach.ties} - {OWN}
    for number, load in enumerate(stored[OWN].loaders):
        times = times_of(block := load())
        waiting = [range(len(times))]
        while waiting:
            rows = waiting.pop()
            cuts = {side: blocks.reached_from(times[rows.start : rows.stop]) for side, blocks in stored.items()}
            for side in tied:
                cuts[side] += stored[side].cut_by_places(block[rows.start : rows.stop])
            opened = {side: np.count_nonzero(first < last) for side, (first, last) in cuts.items()}
            if len(rows) > 1 and any(opened[side] > len(blocks.offsets) + 2 for side, blocks in stored.items()):
                waiting += _halves(rows)[::-1]
                continue
            own, start = stored[OWN].assemble(cuts.pop(OWN), number)
            asked = range(start + rows.start, start + rows.stop)
            if following := {measure.side for measure in measures if measure.reach.until_next}:
                (grouped,) = group(own)
                edges = np.sort(grouped.next_times()[(grouped.order >= asked.start) & (grouped.order < asked.stop)])
                cuts |= {side: cuts[side] + stored[side].cut_by(edges[edges < END_OF_TIME]) for side in following}
            others = {side: stored[side].assemble(each)[0] for side, each in cuts.items()}
            yield sweep(measures, {OWN: own} | others, asked)


class Blocks:
    def __init__(self, batches: Iterable[pa.RecordBatch], measures: Sequence[Measure], store: Store) -> None:
        self.offsets = {edge for each in measures for edge in (each.reach.start, each.reach.stop) if edge is not None}
        self._measures, self._digests = measures, dict[range, pa.RecordBatch]()
        self.loaders, spans, places = [], [], []
        for number, batch in enumerate(batches):
            self._names = batch.schema.names
            block = with_weights(batch, measures)
            self.loaders.append(store(block))
            self._digests[range(number, number + 1)] = digest(block, measures)
            spans.append(times_of(block)[[0, -1]] if len(block) else np.zeros(2, np.int64))
            has_places = len(block) and PLACE in self._names
            places.append(block[PLACE].to_numpy()[[0, -1]] if has_places else np.zeros(2, np.int64))
        self._spans, self._places = np.transpose(spans), np.transpose(places)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """As they were given."""
        return (load().select(self._names) for load in self.loaders)

    def seen_at(self, time: int) -> pa.RecordBatch:
        """All that rows of one time need."""
        return self.assemble(self.reached_from(np.array([time - EARLIEST])))[0]

    def cut_by(self, edges: np.ndarray) -> np.ndarray:
        """How many of the ascending `edges` come before each block's first record, and before its last."""
        return np.searchsorted(edges, self._spans, "right")

    def cut_by_places(self, asking: pa.RecordBatch) -> np.ndarray:
        """As `cut_by`, where the edges are the first rows of some rows' groups, which may lie within an instant."""
        edges = np.sort(np.rec.fromarrays([times_of(asking), asking[GROUP_PLACE].to_numpy()]))
        return np.searchsorted(edges, np.rec.fromarrays([self._spans, self._places]), "right")

    def reached_from(self, times: np.ndarray) -> np.ndarray:
        return sum((self.cut_by(times + offset) for offset in self.offsets), np.zeros_like(self._spans))

    def assemble(self, cuts: np.ndarray, asking: int = -1) -> tuple[pa.RecordBatch, int]:
        """The blocks that are cut or `asking`, with digests of the others, and where the `asking` one starts."""
        parts, start, waiting = list[pa.RecordBatch](), 0, [range(len(self.loaders))]
        while waiting:
            some = waiting.pop()
            if asking not in some and cuts[0, some[0]] == cuts[1, some[-1]]:
                parts.append(self._digest(some))
            elif len(some) > 1:
                waiting += _halves(some)[::-1]
            else:
                start = sum(map(len, parts)) if asking in some else start
                parts.append(self.loaders[some[0]]())
        return _concatenated(parts), start

    def _digest(self, some: range) -> pa.RecordBatch:
        if some not in self._digests:
            self._digests[some] = digest(_concatenated(map(self._digest, _halves(some))), self._measures)
        return self._digests[some]


def _halves(some: range) -> list[range]:
    return [some[: len(some) // 2], some[len(some) // 2 :]]


def _concatenated(parts: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    table = pa.concat_tables([pa.Table.from_batches([part]) for part in parts], promote_options="default")
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    # A block lacks the digits that none of its numbers uses.
    return pa.record_batch(columns | {name: column.fill_null(0) for name, column in columns.items() if combiner(name)})


def with_weights(records: pa.RecordBatch, measures: Sequence[Measure]) -> pa.RecordBatch:
    records = with_terms(records, measures)
    ones = pa.array(np.ones(len(records), np.int64))
    return records if WEIGHT in records.schema.names else records.append_column(WEIGHT, ones)


def digest(block: pa.RecordBatch, measures: Sequence[Measure], with_second_time: bool = True) -> pa.RecordBatch:
    """Each key's first and last few records. Each also holds the terms of those that were left out before it.

    A label's window ends at its key's next later row, which for a row at the block's first time is at its second.
    """
    if not len(block):
        return block
    (grouped,) = group(block)
    firsts = np.flatnonzero(grouped.firsts())
    starts, ends = firsts[grouped.codes], np.append(firsts[1:], len(block))[grouped.codes]
    kept = np.zeros(len(block), bool)
    picks = {(each.where, each.length if each.op == "last" else None) for each in measures}
    for where, length in picks | {(None, None)}:
        counted = flags(grouped[where]) if where else np.ones(len(block), bool)
        before = running_sum(counted)
        kept |= counted & ((before[:-1] == before[starts]) | (before[ends] - before[:-1] <= (length or 1)))
    if with_second_time:
        is_later = grouped.times > grouped.times[starts]
        kept |= is_later & ~np.roll(is_later, 1)
    rows = np.flatnonzero(kept)
    columns = {
        name: combine.reduceat(grouped[name].to_numpy(), np.append(0, rows[:-1] + 1))
        if (combine := combiner(name))
        else block[name].take(grouped.order[rows])
        for name in block.schema.names
    }
    return pa.record_batch(columns)
