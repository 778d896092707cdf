"""Each user's positives and hard negatives, as lists of rows of the item table."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.stages.sampler.of_rows import Pairs
from recprep.pipelines.stages.sampler.tables import ITEM, USER, WEIGHT, EachChunk, SamplerTable
from recprep.schemas.errors import DataError
from recprep.schemas.sampler import MAX_USERS, NegativeSampler


def user_lists(
    tables: Mapping[str, SamplerTable],
    items: np.ndarray,
    of_rows: Pairs,
    config: NegativeSampler,
    each_chunk: EachChunk,
) -> pa.RecordBatch:
    """`key`, and `positives` and `hard` where there are such edges. `items` are the item table's keys."""
    edges = {kind: table.read(each_chunk) for kind, table in tables.items() if kind.endswith("-edge")}
    if "positive-edge" in config.of_train_rows:
        edges["positive-edge"] = {USER: of_rows.users[of_rows.are_liked], ITEM: of_rows.items[of_rows.are_liked]}
    if "user" in tables:
        users = tables["user"].read(each_chunk)[USER]
        tables["user"].refuse_repeats(USER, users)
    else:
        users = pc.unique(pa.chunked_array([each[USER] for each in edges.values()])).to_numpy()
    if len(users) > MAX_USERS:
        raise DataError(f"negative_sampler: the tables have {len(users):,} users, and the limit is {MAX_USERS:,}")

    def numbered(user_keys: np.ndarray, item_keys: np.ndarray, table: SamplerTable | None = None) -> np.ndarray:
        """Each pair as one number, which sorts by user and then by item; or -1 for one that is not known."""
        of_users = _rows(table, USER, user_keys, users)
        of_items = _rows(None if "item" in config.of_train_rows else table, ITEM, item_keys, items)
        return np.where((of_users < 0) | (of_items < 0), -1, of_users.astype(np.int64) * len(items) + of_items)

    left_out = np.array([-1])
    if (is_held_out := of_rows.are_held_out).any() and "positive-edge" not in config.of_train_rows:
        known = numbered(of_rows.users, of_rows.items)
        left_out = np.append(np.setdiff1d(known[is_held_out], known[~is_held_out]), -1)

    def pairs(kind: str, heaviest_first: bool = False) -> np.ndarray:
        numbers = numbered(edges[kind].pop(USER), edges[kind].pop(ITEM), tables.get(kind))
        if heaviest_first and WEIGHT in edges[kind]:
            numbers = numbers[np.argsort(-edges[kind][WEIGHT], kind="stable")]
        return numbers[~np.asarray(pc.is_in(pa.array(numbers), pa.array(left_out)))]

    def lists(numbers: np.ndarray) -> pa.Array:
        splits = np.append(0, np.bincount(numbers // len(items), minlength=len(users)).cumsum())
        return pa.LargeListArray.from_arrays(splits, numbers % len(items))

    columns, positives = {"key": pa.array(users)}, np.empty(0, np.int64)
    if "positive-edge" in edges:
        (positives := pairs("positive-edge")).sort()
        positives = positives[np.diff(positives, prepend=-1) != 0]
        columns["positives"] = lists(positives)
    if "hard-edge" in edges:
        distinct, ranks = np.unique(pairs("hard-edge", heaviest_first=True), return_index=True)
        allowed = np.searchsorted(positives, distinct) == np.searchsorted(positives, distinct, "right")
        distinct, ranks = distinct[allowed], ranks[allowed]
        columns["hard"] = lists(distinct[np.lexsort([ranks, distinct // len(items)])])
    return pa.record_batch(columns)


def _rows(table: SamplerTable | None, role: str, keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A key that is not `known` is an error in a `table`, and else has the row -1."""
    rows = pc.index_in(pa.array(keys), pa.array(known))
    if table and rows.null_count:
        what = "item" if role == ITEM else "user"
        place, value = table.find(role, rows.is_null().index(True).as_py())
        raise DataError(
            f"{place}: the {what} {value} is not in the {what} table ({rows.null_count:,} such edge(s) in all). "
            f"Add the {what}, or remove the edge"
        )
    return rows.fill_null(-1).to_numpy()
