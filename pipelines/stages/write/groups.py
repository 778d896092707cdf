"""`groups`: numbers the groups of a shard, and with a `size` puts each one's candidates side by side in a row."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from recprep.pipelines.serving.served import same_rows
from recprep.pipelines.stages.shuffle.merge import with_whole_keys
from recprep.schemas.errors import DataError
from recprep.schemas.features import GROUP, GROUP_MASK, Feature, Schema
from recprep.transforms.core import arrow
from recprep.transforms.core.step import ORDER


def first_number(shard: int, shards: int, rows: int) -> int:
    """The number of a shard's first group. XGBoost keeps a `qid` in 32 bits, so it fits in those while it can."""
    return shard * (2**31 // shards if rows <= 2**29 else 2**32)


def as_groups(schema: Schema, batches: Iterable[pa.RecordBatch], number: int) -> Iterator[pa.RecordBatch]:
    """`batches` are sorted by an `ORDER` that is their group's alone, and `number` is that of the first group."""
    last = None
    for rows in with_whole_keys(batches) if schema.size else batches:
        keys = rows[ORDER].to_numpy()
        is_first = np.append(keys[0] != last, keys[1:] != keys[:-1])
        numbers = number - 1 + np.cumsum(is_first)
        number, last = int(numbers[-1]) + 1, keys[-1]
        yield (
            _side_by_side(schema, rows, is_first, numbers)
            if schema.size
            else rows.append_column(GROUP, pa.array(numbers))
        )


def _side_by_side(schema: Schema, rows: pa.RecordBatch, is_first: np.ndarray, numbers: np.ndarray) -> pa.RecordBatch:
    assert schema.groups and schema.size
    size = schema.size
    at, starts = np.arange(len(rows)), np.flatnonzero(is_first)
    leaders = starts[numbers - numbers[0]]
    places = (at - leaders) % size
    firsts = np.flatnonzero(places == 0)
    slots = np.full((len(firsts), size), len(rows))
    slots[np.cumsum(places == 0) - 1, places] = at

    columns = {
        GROUP: pa.array(numbers[firsts]),
        GROUP_MASK: arrow.from_values(pa.array(slots.ravel() < len(rows)), size),
    }
    for name, spec in schema.per_candidate.items():
        if name in schema.groups.context:
            _require_one_value(name, spec, rows[name], leaders)
            columns[name] = arrow.take(rows[name], firsts)
        else:
            padded = arrow.take(pa.concat_arrays([rows[name], _zero_row(rows[name], spec)]), slots.ravel())
            columns[name] = arrow.from_values(arrow.flat_values(padded)[0], size * spec.length)
    return pa.record_batch(columns)


def _zero_row(like: pa.Array, spec: Feature) -> pa.Array:
    kind = arrow.flat_values(like)[0].type
    zero = pa.scalar(b"", kind) if spec.dtype == "bytes" else arrow.from_numbers(np.zeros(1, kind.to_pandas_dtype()))[0]
    return arrow.from_values(pa.repeat(zero, spec.length), spec.length)


def _require_one_value(name: str, spec: Feature, column: pa.Array, leaders: np.ndarray) -> None:
    if not same_rows(spec, column, arrow.take(column, leaders), exact=True).all():
        raise DataError(
            f"groups.size: {name!r} is made of `serving.context` alone, so a group has it once, but the rows of one "
            "differ in it. Take its fields out of `serving.context`, or add them to `groups.by`"
        )
