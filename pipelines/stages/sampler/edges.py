"""Each user's positives and hard negatives, as lists of rows of the item table."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.stages.sampler.tables import ITEM, USER, WEIGHT, EachChunk, SamplerTable
from recprep.schemas.errors import DataError
from recprep.schemas.sampler import MAX_USERS


def user_lists(tables: Mapping[str, SamplerTable], items: np.ndarray, each_chunk: EachChunk) -> pa.RecordBatch:
    """`key`, and `positives` and `hard` where their table is given. `items` are the item table's keys."""
    edges = {kind: table.read(each_chunk) for kind, table in tables.items() if kind.endswith("-edge")}
    if "user" in tables:
        users = tables["user"].read(each_chunk)[USER]
        tables["user"].refuse_repeats(USER, users)
    else:
        users = pc.unique(pa.chunked_array([each[USER] for each in edges.values()])).to_numpy()
    if len(users) > MAX_USERS:
        raise DataError(f"negative_sampler: the tables have {len(users):,} users, and the limit is {MAX_USERS:,}")

    def pairs(kind: str) -> np.ndarray:
        """Each edge as one number, which sorts by user and then by item."""
        numbers = _rows(tables[kind], USER, edges[kind].pop(USER), users).astype(np.int64)
        numbers *= len(items)
        numbers += _rows(tables[kind], ITEM, edges[kind].pop(ITEM), items)
        return numbers

    def lists(numbers: np.ndarray) -> pa.Array:
        splits = np.append(0, np.bincount(numbers // len(items), minlength=len(users)).cumsum())
        return pa.LargeListArray.from_arrays(splits, numbers % len(items))

    columns, positives = {"key": pa.array(users)}, np.empty(0, np.int64)
    if "positive-edge" in edges:
        (positives := pairs("positive-edge")).sort()
        positives = positives[np.append(True, positives[1:] != positives[:-1])]
        columns["positives"] = lists(positives)
    if "hard-edge" in edges:
        heaviest_first = pairs("hard-edge")[np.argsort(-edges["hard-edge"][WEIGHT], kind="stable")]
        distinct, ranks = np.unique(heaviest_first, return_index=True)
        allowed = np.searchsorted(positives, distinct) == np.searchsorted(positives, distinct, "right")
        distinct, ranks = distinct[allowed], ranks[allowed]
        columns["hard"] = lists(distinct[np.lexsort([ranks, distinct // len(items)])])
    return pa.record_batch(columns)


def _rows(table: SamplerTable, role: str, keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    rows = pc.index_in(pa.array(keys), pa.array(known))
    if rows.null_count:
        what = "item" if role == ITEM else "user"
        place, value = table.find(role, rows.is_null().index(True).as_py())
        raise DataError(
            f"{place}: the {what} {value} is not in the {what} table ({rows.null_count:,} such edge(s) in all). "
            f"Add the {what}, or remove the edge"
        )
    return rows.to_numpy()
