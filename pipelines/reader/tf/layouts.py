"""A decoder for each day's shards, and tables that can hold the rows of any of them."""

import math
from collections.abc import Iterable
from typing import Any

from recprep.pipelines.reader.days import Day
from recprep.pipelines.reader.outputs import Columns
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.tf.columnar import ColumnarDecoder
from recprep.pipelines.reader.tf.example import ExampleDecoder
from recprep.pipelines.reader.tf.tables import Dataset, Decoder, Table
from recprep.schemas.features import GROUP, Feature

GROUP_OFFSET = "group offset"
"""A table's key for what is added to each row's stored `group`, once that is decoded."""
_MOST_COLUMNS_SPREAD_EARLY = 200  # Each stage that a column passes as a tensor of its own delays the first batch.


class Layouts:
    def __init__(self, plan: ReadPlan) -> None:
        days, self._by_day = dict.fromkeys(piece.day for piece in plan.pieces), dict[Day, Decoder]()
        found = [day.manifest.schema.columns for day in days]
        columns = {name: _widest(each[name] for each in found) for name in plan.schema.columns}
        shared: dict[Any, Decoder] = {}
        for day in days:
            # Parquet reaches the graph as `columnar` records of the wanted columns.
            stored = {"example": None, "columnar": day.manifest.schema, "parquet": plan.schema}[day.manifest.layout]
            if (key := stored and tuple(stored.columns.items())) not in shared:
                shared[key] = ColumnarDecoder(stored, columns) if stored else ExampleDecoder(columns)
            self._by_day[day] = shared[key]
        self._example = shared.pop(None, None)
        decoders: list[Any] = [*shared.values(), self._example]
        self._decoder = decoders[0]
        self._spreads_early = len(columns) <= _MOST_COLUMNS_SPREAD_EARLY
        self.is_trivial = self._decoder.is_trivial and self._spreads_early and not self._example

    def of(self, day: Day) -> Decoder:
        return self._by_day[day]

    def unify(self, decoder: Decoder, tables: Dataset) -> Dataset:
        """Beside other layouts, Examples are parsed at once, and kept as their rows are."""
        if decoder is not self._example or decoder is self._decoder:
            return tables
        return tables.map(lambda table: self._decoder.pack(decoder.decode(table)))

    def before_batching(self, table: Table) -> Table:
        rows, offsets = _apart(table)
        return self._decoder.spread(rows) | offsets if self._spreads_early else table

    def decode(self, table: Table) -> Columns:
        """For a batch of what `before_batching` gave."""
        rows, offsets = _apart(table)
        columns = self._decoder.decode(rows if self._spreads_early else self._decoder.spread(rows))
        return columns | {GROUP: columns[GROUP] + offsets[GROUP_OFFSET]} if offsets else columns


def _apart(table: Table) -> tuple[Table, Table]:
    """A table as its decoder knows it, and its `GROUP_OFFSET` if it has one."""
    rows = {key: column for key, column in table.items() if key != GROUP_OFFSET}
    return rows, {key: table[key] for key in table.keys() - rows.keys()}


def _widest(features: Iterable[Feature]) -> Feature:
    """Days need not have the same number of ids."""
    return max(features, key=lambda feature: feature.cardinality or math.inf)
