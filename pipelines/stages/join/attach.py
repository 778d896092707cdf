"""A unit's chunks, with the columns that the joins have made for them."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import CHUNK_ROWS, Chunk
from recprep.pipelines.sources.joined import JoinedChunk, part_of
from recprep.pipelines.stages.join.broadcast import HeldTable, held_table, unmatched
from recprep.pipelines.stages.join.records import ROW_BITS, first_position
from recprep.pipelines.stages.join.results import broadcast_sides, needs_sorting, swept
from recprep.pipelines.stages.join.series_columns import tell_coverage, tell_origin
from recprep.pipelines.stages.read.units import Unit
from recprep.pipelines.stages.shuffle.merge import KeyRange, unsorted
from recprep.pipelines.stages.shuffle.regroup import merged_groups
from recprep.pipelines.stages.state.pending import restore_snapshot
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import Coded
from recprep.transforms.core.step import ORDER
from recprep.transforms.core.views import is_view
from recprep.transforms.keyed.ranges import widest
from recprep.transforms.keyed.sorting import stable_order
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.rounds import Grouping

_JOINED_BYTES = 16 << 20


def is_joined_already(job: Job, unit: Unit) -> bool:
    """The rows of an open session come back with their joined values. Those that wait for a label are joined again."""
    return bool(unit.resumed and job.plan.config.sessions)


def attach(
    job: Job, log: Log, rounds: int, unit: Unit, chunks: Iterable[Chunk], needed: Collection[str] | None = None
) -> Iterator[JoinedChunk]:
    """With the columns of the log's first `rounds`, or at least those that are `needed`.

    A chunk is divided where they would take too much memory.
    """
    position, sorts, steps = first_position(int(unit.name)), list[_Answers](), list[_Answers | HeldTable]()
    for number, groupings in enumerate(log.rounds[:rounds]):
        for grouping in (each for each in groupings if not (each.sees_all and is_joined_already(job, unit))):
            held = broadcast_sides(job, grouping)
            if needs_sorting(job, grouping) and _gives_any(grouping.without(held), needed):
                sorts.append(_Answers(job, log, number, grouping, position))
                steps.append(sorts[-1])
            for side in held:
                if _gives_any(grouping.without(grouping.sides.keys() - {side}), needed):
                    steps.append(held_table(job, grouping, side))
    most = max(_JOINED_BYTES // max(sum(each.widest for each in steps if isinstance(each, HeldTable)), 1), 1)
    for chunk in chunks:
        start = 0
        while True:
            count = min(len(chunk) - start, most, *(answers.reach(position) for answers in sorts))
            part = part_of(chunk, start, count, position)
            if not log.name:
                tell_origin(job, unit, part)
            for step in steps:
                values, places = step.find(part)
                part.joined |= {name: Coded(values[name], places) for name in values.schema.names}
                if unit.resumed:
                    restore_snapshot(job, part, values.schema.names)
                tell_coverage(job, log, part, values.schema.names)
            yield part
            start, position = start + count, position + count
            if start == len(chunk):
                break


def _gives_any(grouping: Grouping, needed: Collection[str] | None) -> bool:
    """A sort without measures decides the rows' fates, which every pass needs."""
    return needed is None or not grouping.measures or any(each.name in needed for each in grouping.measures)


class _Answers:
    """One sort's answers for one unit. A row that has none saw nothing."""

    def __init__(self, job: Job, log: Log, number: int, grouping: Grouping, first: int) -> None:
        self._nothing = job.shared(
            f"unmatched {grouping.name}", lambda: unmatched(grouping, broadcast_sides(job, grouping))
        )
        group = merged_groups(job, swept(log, number)).get(grouping.name)
        self._unread = unsorted(group.layers, KeyRange(first, first + (1 << ROW_BITS) - 1)) if group else iter(())
        self._hold([])

    def _hold(self, batches: list[pa.RecordBatch]) -> None:
        """The answers stay in the order in which they were read, so that each is moved once, to its row."""
        positions = np.concatenate([np.empty(0, np.int64), *(arrow.numbers(batch[ORDER]) for batch in batches)])
        names = self._nothing.schema.names
        self._values = pa.concat_batches([*(batch.select(names) for batch in batches), self._nothing])
        batches.clear()
        self._order = stable_order(positions)
        self._positions, self._used = positions[self._order], 0
        """The answers' positions in order, and how many of them have been given out."""
        views = [column for column in self._values.columns if is_view(column)]
        self._lists = [(arrow.numbers(column.sizes), widest(column.values)) for column in views]
        self._row_bytes = sum(each.nbytes for each in self._values.columns if not is_view(each)) // len(self._values)

    def reach(self, position: int) -> int:
        """For how many rows from `position` on the answers are in memory, and few enough to copy several times."""
        if self._used == len(self._positions):
            if (batches := next(self._unread, None)) is None:
                return 1 << ROW_BITS
            self._hold(batches)
        rows = self._order[self._used : self._used + min(2 * CHUNK_ROWS, _JOINED_BYTES // max(self._row_bytes, 1) + 1)]
        sizes = sum(lengths[rows] * width for lengths, width in self._lists)
        last = min(int(np.cumsum(sizes).searchsorted(_JOINED_BYTES)), len(rows) - 1) if self._lists else len(rows) - 1
        return int(self._positions[self._used + last]) - position + 1

    def find(self, chunk: JoinedChunk) -> tuple[pa.RecordBatch, np.ndarray]:
        """The held answers, and each row's place in them."""
        own = slice(self._used, int(self._positions.searchsorted(chunk.position + len(chunk))))
        places = np.full(len(chunk), len(self._values) - 1)
        places[self._positions[own] - chunk.position] = self._order[own]
        self._used = own.stop
        return self._values, places
