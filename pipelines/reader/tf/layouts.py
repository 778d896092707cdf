"""A decoder for each day's shards, and tables that can hold the rows of any of them."""

import math
from collections.abc import Iterable
from typing import Any

from recprep.pipelines.reader.days import Day
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.tf.columnar import ColumnarDecoder
from recprep.pipelines.reader.tf.example import ExampleDecoder
from recprep.pipelines.reader.tf.tables import Dataset, Decoder
from recprep.schemas.features import Feature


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
        self.decoder: Any = decoders[0]
        """That of the tables that `unify` gives."""
        self.is_trivial = self.decoder.is_trivial and not self._example

    def of(self, day: Day) -> Decoder:
        return self._by_day[day]

    def unify(self, decoder: Decoder, tables: Dataset) -> Dataset:
        """Beside other layouts, Examples are parsed at once, and kept as their rows are."""
        if decoder is not self._example or decoder is self.decoder:
            return tables
        return tables.map(lambda table: self.decoder.pack(decoder.decode(table)))


def _widest(features: Iterable[Feature]) -> Feature:
    """Days need not have the same number of ids."""
    return max(features, key=lambda feature: feature.cardinality or math.inf)
