"""`serving.tables`: side tables as variables of the graph, so that a request gives their keys alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.schemas.errors import DataError
from recprep.transforms.core import arrow, hashing
from recprep.transforms.core.ancestry import ancestors, computed_from, substitute
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import Operands, Stack
from recprep.transforms.core.types import INTEGER, ColumnType
from recprep.transforms.plan.serving import StoredJoin

Table = tuple[Sequence[pa.Array], Mapping[str, pa.Array]]
"""The parts of its key, and its joined fields."""

_LARGEST = np.iinfo(np.int64).max


@dataclass(frozen=True)
class FindRow(Operation):
    """Each key's place among the table's sorted hashes. An unknown key gets the last row, which lacks every value."""

    name = "find_row"
    stacks = False

    join: str
    hashes: Any = field(repr=False)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return INTEGER

    def compute(self, operands: Operands) -> Tensor:
        wanted, hashes = _hash([key.values for key in (operands.first, *operands.others)]), self.hashes.value()
        # One hash more than the table has keys stands at the end, so that even an empty table has a place.
        places = tf.minimum(tf.searchsorted(hashes, wanted, out_type=tf.int64), hashes.shape[0] - 1)
        unknown = tf.constant(hashes.shape[0] - 1, tf.int64)
        return tf.where(tf.gather(hashes, places) == wanted, places, unknown)[None, :, None]

    def resources(self, fit: Fit) -> list[Any]:
        return [self.hashes]


@dataclass(frozen=True)
class TakeRow(Operation):
    """The value that a column of the table has in each row."""

    name = "take_row"
    stacks = False

    column: str
    kind: ColumnType
    values: Any = field(repr=False)
    splits: Any = field(default=None, repr=False)

    @classmethod
    def attach(cls, name: str, like: Column, tensor: Tensor, row: Column) -> Column:
        parts = map(_variable, tf.nest.flatten(tensor, expand_composites=True))
        return derive(cls(name, like.type, *parts), row, name=like.name)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return self.kind

    def compute(self, operands: Operands) -> Stack:
        rows, values = operands.values[0, :, 0], self.values.value()
        if self.splits is None:
            return Stack.of([tf.gather(values, rows)])
        # Gathering from a ragged tensor would check all the table's splits on every request.
        places = tf.ragged.range(tf.gather(self.splits.value(), rows), tf.gather(self.splits.value(), rows + 1))
        return Stack.of([places.with_values(tf.gather(values, places.values))])

    def resources(self, fit: Fit) -> list[Any]:
        return [each for each in (self.values, self.splits) if each is not None]


def with_tables(features: Program, tables: Sequence[tuple[StoredJoin, Table]]) -> Mapping[str, Column]:
    """The features, with a look-up in the graph in place of each field of the tables.

    All that is made of one table's fields alone is stored finished, and as a fingerprint if that is all that is needed
    of it. That spares each request the work, and keeps raw values out of the graph.
    """
    replaced: dict[Column, Column] = {}
    all_keys = [key for join, _ in tables for key, _ in join.lookup.keys]
    for join, (keys, values) in tables:
        sources = {each.field.name: column for each, column in join.lookup.aggregates if each.field.name in values}
        hashes, order = _index(join, keys)
        picks = pa.concat_arrays([pa.array(order), pa.nulls(1, pa.int64())])
        fields = {name: arrow.to_tensor(values[name].take(picks), column.type) for name, column in sources.items()}
        mine = substitute({str(number): key for number, (key, _) in enumerate(join.lookup.keys)}, replaced)
        row = derive(FindRow(join.lookup.key, _variable(np.append(hashes, _LARGEST))), *mine.values())
        stored = _finished(features, all_keys, set(sources.values()))
        names = {f"{join.lookup.key}/{number}": column for number, column in enumerate(stored)}
        for name, tensor in Program(names, features.fit).apply(fields, serving=True).items():
            is_hashed = stored[names[name]]
            tensor = tf.ragged.map_flat_values(hashing.as_fingerprints, tensor) if is_hashed else tensor
            replaced[names[name]] = TakeRow.attach(name, names[name], tensor, row)
    return substitute(features.columns, replaced)


def _finished(features: Program, keys: Sequence[Column], fields: set[Column]) -> dict[Column, bool]:
    """The last columns that are made of a table's `fields` alone, each with whether its fingerprint will do."""
    own, needed = set(fields), ancestors([*features.columns.values(), *keys])
    for column in needed:
        if computed_from(column) and own.issuperset(computed_from(column)):
            own.add(column)
    found = dict.fromkeys(filter(own.__contains__, keys), True)
    for column in (column for column in needed if column not in own):
        for each in filter(own.__contains__, computed_from(column)):
            found[each] = found.get(each, True) and column.operation.only_hashes
    return found | dict.fromkeys(filter(own.__contains__, features.columns.values()), False)


def _index(join: StoredJoin, keys: Sequence[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """The keys' hashes in ascending order, and the rows in that order."""
    parts = zip(keys, join.lookup.keys, strict=True)
    hashes = _hash([arrow.to_tensor(key, column.type) for key, (column, _) in parts]).numpy()
    ascending, order = np.unique(hashes, return_index=True)
    if len(ascending) < len(hashes):
        raise DataError(f"serving.tables: two keys of {join.lookup.table!r} have the same hash; take it off the list")
    return ascending, order


def _hash(keys: Sequence[Tensor]) -> Tensor:
    return tf.reshape(hashing.combine(hashing.hash_text("table"), keys), [-1])


def _variable(values: Any) -> Any:
    """Unlike a constant, it does not count against the 2 GB of a graph."""
    return tf.Variable(values, trainable=False)
