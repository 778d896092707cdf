"""`serving.tables` and `serving.state`: tables that the dataset stores, so that a request gives their keys alone."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from recprep.schemas.errors import DataError
from recprep.transforms.core import hashing
from recprep.transforms.core.ancestry import ancestors, computed_from, substitute
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.on_arrow import Computed, to_column, to_stack
from recprep.transforms.core.program import Program
from recprep.transforms.features.stored_tables import HASH, FindRow, StoredTable, TakeRow, key_hashes
from recprep.transforms.plan.serving import StoredJoin, StoredRows

_LARGEST = np.iinfo(np.int64).max


def with_tables(features: Program, tables: Sequence[tuple[StoredJoin, StoredRows]]) -> Mapping[str, Column]:
    """The features, with a look-up in place of each field of the tables.

    All that is made of one table's fields alone is stored finished, and as a fingerprint if that is all that is needed
    of it. That spares each request the work, and keeps raw values out of the dataset.
    """
    replaced: dict[Column, Column] = {}
    all_keys = [key for join, _ in tables for key, _ in join.lookup.keys]
    for join, found in tables:
        fields = {column for each, column in join.lookup.aggregates if each.field.name in found.values}
        is_hashed = _finished(features, all_keys, fields, join.lookup.is_by_list)
        stored = {str(number): column for number, column in enumerate(is_hashed)}
        hashes, order = _index(join, found.keys)
        in_order = found.at(np.append(order, -1))
        rows = {HASH: pa.array(np.append(hashes, _LARGEST))}
        for name, stack, _ in Computed(Program(stored, features.fit), in_order, serving=True).stacks():
            held = hashing.as_fingerprints(NumPyMaths, stack.values) if is_hashed[stored[name]] else stack.values
            rows[name] = to_column(stack._replace(values=held))
        table = StoredTable(pa.record_batch(rows))

        mine = substitute({str(number): key for number, (key, _) in enumerate(join.lookup.keys)}, replaced)
        row = derive(FindRow(join.lookup.key, table), *mine.values())
        for name, column in stored.items():
            replaced[column] = derive(TakeRow(join.lookup.key, name, column.type, table), row, name=column.name)
    return substitute(features.columns, replaced)


def _finished(features: Program, keys: Sequence[Column], fields: set[Column], by_list: bool) -> dict[Column, bool]:
    """The last columns that are made of a table's `fields` alone, each with whether its fingerprint will do.

    In a join `by_list`, only what goes entry by entry can be done before the entries are put together.
    """
    own, needed = set(fields), ancestors([*features.columns.values(), *keys])
    for column in needed:
        can_be_stored = column.operation.by_position or not by_list
        if can_be_stored and computed_from(column) and own.issuperset(computed_from(column)):
            own.add(column)
    found = dict.fromkeys(filter(own.__contains__, keys), True)
    for column in (column for column in needed if column not in own):
        for each in filter(own.__contains__, computed_from(column)):
            found[each] = (
                found.get(each, True) and column.operation.only_hashes and each.type.dtype in hashing.TOKEN_DTYPES
            )
    return found | dict.fromkeys(filter(own.__contains__, features.columns.values()), False)


def _index(join: StoredJoin, keys: Sequence[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """The keys' hashes in ascending order, and the rows in that order."""
    hashes = key_hashes(NumPyMaths, [to_stack(key).values for key in keys])
    ascending, order = np.unique(hashes, return_index=True)
    if len(ascending) < len(hashes):
        raise DataError(f"serving: two keys of {join.lookup.key} have the same hash; let requests bring its fields")
    return ascending, order
