"""Notes which ids of the vocabularies with `expire` are in the rows that a run writes or holds back."""

from typing import Self

import numpy as np
import pyarrow as pa

from recprep.pipelines.dataset.used_ids import pack, united
from recprep.pipelines.report.distributions import as_numbers
from recprep.pipelines.sources.checked import CheckedRows
from recprep.pipelines.stages.sums import Sum
from recprep.transforms.core import arrow
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.plan import Plan
from recprep.transforms.plan.definitions import vocabulary_columns


class PackedIds(Sum):
    by_entry: dict[str, str] = {}

    def add(self, later: Self) -> None:
        for entry, text in later.by_entry.items():
            self.by_entry[entry] = united(self.by_entry[entry], text) if entry in self.by_entry else text


class UsedIds:
    def __init__(self, plan: Plan) -> None:
        expiring = any(users[0].operation.reuses_ids for users in plan.entries.values())
        columns = vocabulary_columns(plan) if expiring else {}
        self._entries, self._is_used = dict[str, str](), dict[str, np.ndarray]()
        for name, column in columns.items():
            if column.entry and column.operation.reuses_ids:
                self._entries[name] = column.entry
                self._is_used[column.entry] = np.zeros(
                    column.operation.cardinality(column, plan.computed.fit) or 0, bool
                )

        # The rows of an open session are fitted on by the run that ends it.
        waiting = () if plan.config.sessions else self._entries
        self._program = plan.computed.only(name for name in waiting if name in plan.computed.columns)

    def add(self, stored: pa.RecordBatch) -> None:
        for name, entry in self._entries.items():
            if name in stored.schema.names:
                ids, is_used = as_numbers(arrow.flat_values(stored[name])[0]).astype(np.int64), self._is_used[entry]
                is_used[ids[(ids >= 0) & (ids < len(is_used))]] = True

    def add_pending(self, checked: CheckedRows) -> None:
        """Otherwise a row's token could expire while it waits for its label."""
        if self._program.outputs and checked.goes_on is not None and len(rows := np.flatnonzero(checked.goes_on)):
            read = checked.chunk.held(list(self._program.inputs), rows)
            self.add(pa.record_batch(dict(Computed(self._program, read).columns())))

    def packed(self) -> PackedIds:
        return PackedIds(by_entry={entry: pack(is_used) for entry, is_used in self._is_used.items()})
