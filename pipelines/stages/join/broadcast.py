"""What each worker holds of a table: all of a small one without times, or a filter of a larger one's keys."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.stages.join.records import ColumnReader, keys_of, no_records
from recprep.pipelines.stages.join.results import broadcast_sides, table_group
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged
from recprep.pipelines.stages.state.index import earlier_state
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import CodedLists
from recprep.transforms.keyed.by_list import end_to_end, for_each_key
from recprep.transforms.keyed.index import KeyFilter, KeyIndex
from recprep.transforms.keyed.measures import OWN
from recprep.transforms.keyed.ranges import widest
from recprep.transforms.keyed.session_cuts import in_no_session
from recprep.transforms.keyed.sweep import unanswered
from recprep.transforms.plan.joins.rounds import Grouping, key_column
from recprep.transforms.rows.events import DUPLICATE, OUTSIDE_CORE

_FILTERED_BYTES = 256 << 20
_USUAL_KEYS = 20


def batches_of(group: Group) -> list[pa.RecordBatch]:
    return list(merged(group.layers, KeyRange()))


def unmatched(grouping: Grouping, other_sides: Collection[str]) -> pa.RecordBatch:
    """The one row of answers, from all but the `other_sides`, for a row that sees nothing."""
    if grouping.unique or grouping.core:
        return pa.record_batch({DUPLICATE if grouping.unique else OUTSIDE_CORE: [False]})
    empty, rest = no_records(grouping), grouping.without(other_sides)
    return in_no_session(grouping.sessionize, empty[OWN]) if grouping.sessionize else unanswered(rest.measures, empty)


class HeldTable:
    """All the records of a table's side, once it is published."""

    def __init__(self, job: Job, grouping: Grouping, side: str) -> None:
        empty, self._by = no_records(grouping)[side], grouping.sides[OWN].by
        records = pa.concat_batches([empty, *batches_of(table_group(job, grouping, side))])
        measures = [measure for measure in grouping.measures if measure.side == side]
        matched = pa.repeat(True, len(records))
        values = pa.record_batch({each.name: records[each.of] if each.of else matched for each in measures})
        self._values = pa.concat_batches([values, unmatched(grouping, grouping.sides.keys() - {side})])
        self._index, self._keys = KeyIndex(records), ColumnReader(grouping.sides[OWN].key_columns)
        self.widest = sum(map(widest, values.columns))

    def find(self, chunk: Chunk) -> tuple[pa.RecordBatch, np.ndarray]:
        """The table's columns, and each row's place in them."""
        if not len(chunk):
            return self._values, np.empty(0, np.int64)
        columns = self._keys(chunk)
        return self._at([columns[key_column(name)] for name in self._by])

    def _at(self, fields: Sequence[pa.Array]) -> tuple[pa.RecordBatch, np.ndarray]:
        keys, rows = keys_of(fields)
        places = found = self._index.find(pa.record_batch(keys))
        if rows is not None:
            places = np.full(len(fields[0]), -1)
            places[rows] = found
        places[places < 0] = len(self._values) - 1
        return self._values, places


class HeldForLists(HeldTable):
    """For a join by a list. A row has matched if any of its keys has."""

    def __init__(self, job: Job, grouping: Grouping, side: str) -> None:
        super().__init__(job, grouping, side)
        self._entries = {each.name: each.entries for each in grouping.measures if each.side == side}
        self._lists = {name: for_each_key(self._values[name], count) for name, count in self._entries.items() if count}
        self.widest *= _USUAL_KEYS

    def find(self, chunk: Chunk) -> tuple[pa.RecordBatch, np.ndarray]:
        name = key_column(self._by[0])
        if isinstance(lists := self._keys.as_read(chunk, name), CodedLists):
            values, places = self._at([lists.entries.values])
            return self._as_lists(values, lists.entries.spread(places), lists.splits)
        keys, splits = arrow.flat_values(self._keys(chunk)[name])
        assert splits is not None
        return self._as_lists(*self._at([keys]), splits)

    def _as_lists(
        self, values: pa.RecordBatch, places: np.ndarray, splits: np.ndarray
    ) -> tuple[pa.RecordBatch, np.ndarray]:
        columns = {}
        for name, entries in self._entries.items():
            if entries:
                columns[name] = end_to_end(self._lists[name], places, splits)
            else:
                misses = np.flatnonzero(places == len(values) - 1)
                columns[name] = pa.array(np.diff(misses.searchsorted(splits)) < np.diff(splits))
        return pa.record_batch(columns), np.arange(len(splits) - 1)


def held_table(job: Job, grouping: Grouping, side: str) -> HeldTable:
    kind = HeldForLists if grouping.is_by_list else HeldTable
    return job.shared(f"table {grouping.name} {side}", lambda: kind(job, grouping, side))


def key_filter(job: Job, grouping: Grouping) -> KeyFilter | None:
    """Where rows ask only of tables, those whose key is in none need not be sent. Most impressions have no click.

    A series keeps a label's rows, since their events may come late.
    """

    def make() -> KeyFilter | None:
        sides = {measure.side for measure in grouping.without(broadcast_sides(job, grouping)).measures}
        if grouping.sides[OWN].state or not sides or not all(grouping.sides[side].table for side in sides):
            return None
        groups = [table_group(job, grouping, side) for side in sides]
        groups += filter(None, (earlier_state(job).groups.get(grouping.sides[side].state) for side in sides))
        if sum(group.bytes for group in groups) > _FILTERED_BYTES:
            return None
        batches = (batch for group in groups for layer in group.layers for batch in merged([layer], KeyRange()))
        return KeyFilter(batches, sum(group.rows for group in groups))

    return job.shared(f"key filter {grouping.name}", make)
