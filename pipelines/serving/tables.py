"""`serving.tables` and `serving.state`: tables that the dataset stores, so that a request gives their keys alone."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recprep.pipelines.serving.table_files import ColumnWriter
from recprep.schemas.errors import DataError
from recprep.transforms.core import hashing
from recprep.transforms.core.ancestry import ancestors, computed_from, substitute
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.on_arrow import Computed, to_column, to_stack
from recprep.transforms.core.program import Program
from recprep.transforms.core.stack import Stack
from recprep.transforms.features.stored_tables import HASH, ROW, FindRow, StoredTable, TakeRow, key_hashes
from recprep.transforms.plan import Plan
from recprep.transforms.plan.serving import StoredJoin, StoredRows, require_room

ASSETS = "serving/assets"
"""The one place of the tables in a dataset. The SavedModel and the transformer both read them there."""

_LARGEST = np.iinfo(np.int64).max
_INDEX_BYTES = 12
_WIDTHS = {"bytes": 8, "bfloat16": 2}


def with_tables(plan: Plan, tables: Sequence[Iterable[StoredRows]], folder: str) -> Mapping[str, Column]:
    """The features and their checks, with a look-up in place of each field of the tables, which go into `folder`.

    All that is made of one table's fields alone is stored finished, and as a fingerprint if that is all that is needed
    of it. That spares each request the work, and keeps raw values out of the dataset.
    """
    replaced: dict[Column, Column] = {}
    for number, (join, parts) in enumerate(zip(plan.serving.joins, tables, strict=True)):
        is_hashed = _finished(plan, join)
        stored = {str(number): column for number, column in enumerate(is_hashed)}
        os.makedirs(f"{folder}/{ASSETS}", exist_ok=True)
        writers = {name: ColumnWriter(folder, f"{ASSETS}/table-{number}-{name}") for name in (*stored, HASH, ROW)}
        program, hashes = Program(stored, plan.features.fit), list[np.ndarray]()
        for rows in _with_unknown(parts, hashes):
            for name, stack, _ in Computed(program, rows, serving=True).stacks():
                held = hashing.as_fingerprints(NumPyMaths, stack.values) if is_hashed[stored[name]] else stack.values
                writers[name].add(to_stack(to_column(stack._replace(values=held))))
            require_room(join.lookup, _INDEX_BYTES * sum(map(len, hashes)) + sum(w.size for w in writers.values()))
        for name, values in zip((HASH, ROW), _index(join, hashes), strict=True):
            writers[name].add(Stack(values[None, :, None]))
        table = StoredTable({name: writer.finish() for name, writer in writers.items()})

        mine = substitute({str(number): key for number, (key, _) in enumerate(join.lookup.keys)}, replaced)
        row = derive(FindRow(join.lookup.key, table), *mine.values())
        for name, column in stored.items():
            replaced[column] = derive(TakeRow(join.lookup.key, name, column.type, table), row, name=column.name)
    return substitute(_served(plan), replaced)


def least_row_bytes(plan: Plan, join: StoredJoin) -> int:
    """What each row of a stored table takes, without its texts and lists."""
    size = _INDEX_BYTES
    for column, is_hashed in _finished(plan, join).items():
        width = 8 if is_hashed else _WIDTHS.get(column.type.dtype) or np.dtype(column.type.dtype).itemsize
        size += width * column.type.length if column.type.length > 0 else 8
    return size


def _served(plan: Plan) -> dict[str, Column]:
    return {**plan.features.columns, **plan.serving.checks}


def _with_unknown(parts: Iterable[StoredRows], hashes: list[np.ndarray]) -> Iterator[Mapping[str, pa.Array]]:
    """The fields of each part, whose keys' hashes it notes, and then those of an unknown key."""
    for part in parts:
        if len(part.keys[0]):
            hashes.append(key_hashes(NumPyMaths, [to_stack(key).values for key in part.keys]))
            yield part.values
    yield part.unmatched


def _finished(plan: Plan, join: StoredJoin) -> dict[Column, bool]:
    """The last columns that are made of a table's fields alone, each with whether its fingerprint will do.

    In a join by a list, only what goes entry by entry can be done before the entries are put together.
    """
    features, lookup = list(_served(plan).values()), join.lookup
    keys = [key for each in plan.serving.joins for key, _ in each.lookup.keys]
    own = {column for each, column in lookup.aggregates if each.field.name in lookup.fields}
    needed = ancestors([*features, *keys])
    for column in needed:
        can_be_stored = column.operation.by_position or not lookup.is_by_list
        if can_be_stored and computed_from(column) and own.issuperset(computed_from(column)):
            own.add(column)
    found = dict.fromkeys(filter(own.__contains__, keys), True)
    for column in (column for column in needed if column not in own):
        for each in filter(own.__contains__, computed_from(column)):
            found[each] = (
                found.get(each, True) and column.operation.only_hashes and each.type.dtype in hashing.TOKEN_DTYPES
            )
    return found | dict.fromkeys(filter(own.__contains__, features), False)


def _index(join: StoredJoin, parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The keys' hashes in ascending order, and the row of each. The last is that of an unknown key."""
    hashes = np.concatenate([*parts, [_LARGEST]])
    rows = np.argsort(hashes).astype(np.int32)
    hashes.sort()
    if (hashes[1:] == hashes[:-1]).any():
        raise DataError(f"serving: two keys of {join.lookup.key} have the same hash; let requests bring its fields")
    return hashes, rows
