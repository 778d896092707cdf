"""From a log's rows to the records that are regrouped."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.sources.checked import refuse_bad_rows
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import AnyColumn, decoded
from recprep.transforms.core.column import Column
from recprep.transforms.core.maths.fingerprints import fingerprints
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import field_of, source_of
from recprep.transforms.keyed.ageing import with_room
from recprep.transforms.keyed.k_core import core_records
from recprep.transforms.keyed.measures import OWN, by_side, flags
from recprep.transforms.keyed.records import (
    ARRIVAL,
    EARLIEST,
    GROUP_START,
    HASH,
    KEY,
    POSITION,
    READ_TODAY,
    pack_key,
    with_order,
)
from recprep.transforms.plan.joins.logs import columns_of
from recprep.transforms.plan.joins.rounds import Grouping, key_column

ROW_BITS = 40


def first_position(unit: int) -> int:
    """A row's position is this plus its number in the unit. Reversed bits spread the units over all of int64."""
    return (int(f"{unit:0{64 - ROW_BITS}b}"[::-1], 2) << ROW_BITS) - 2**63


def place_of(position: int) -> tuple[int, int]:
    """
    >>> place_of(first_position(6) + 17)
    (6, 17)
    """
    bits, row = divmod(position + 2**63, 1 << ROW_BITS)
    return int(f"{bits:0{64 - ROW_BITS}b}"[::-1], 2), row


class ColumnReader:
    """Some columns of a log, with a null for an absent value."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._inputs = list(Program(columns).inputs)
        self._untouched = {name: column for name, column in columns.items() if source_of(column)}
        self._changed = Program({name: column for name, column in columns.items() if name not in self._untouched})

    def as_read(self, chunk: Chunk, name: str) -> AnyColumn | None:
        """A column that is a field as it was read, and so may be coded."""
        field = field_of(self._untouched[name]).name if name in self._untouched else None
        return chunk.held([field])[field] if field else None

    def __call__(self, chunk: Chunk, rows: np.ndarray | None = None) -> dict[str, pa.Array]:
        read = chunk.held(self._inputs, rows)
        computed = Computed(self._changed, read)
        # No other pass computes a `where`, and so sees that it compares a date with a time in another unit.
        bad_rows = {at if rows is None else int(rows[at]): bad for at, bad in computed.bad_rows.items()}
        refuse_bad_rows(chunk, bad_rows, tolerant=True)
        columns = computed.columns()
        plain = {field: decoded(read[field]) for field in {field_of(each).name for each in self._untouched.values()}}
        # A float that a condition sees in full is read as a float64 for all its uses.
        return columns | {name: plain[field_of(each).name].cast(_type(each)) for name, each in self._untouched.items()}


def _type(column: Column) -> pa.DataType:
    return arrow.arrow_type(column.type.dtype, column.type.length)


def without_empty_texts(key: pa.Array) -> pa.Array:
    """An empty text is no key, since a CSV file cannot tell it from a missing one."""
    if key.type != pa.large_binary():
        return key
    is_empty = pc.equal(pc.binary_length(key), 0)
    return pc.if_else(is_empty, None, key) if is_empty.true_count else key


def keys_of(fields: Sequence[pa.Array]) -> tuple[dict[str, pa.Array], np.ndarray | None]:
    """The key columns of the rows that have a whole key, and which those are, unless all."""
    rows, fields = None, list(map(without_empty_texts, fields))
    if any(field.null_count for field in fields):
        rows = np.flatnonzero(np.all([flags(field.is_valid()) for field in fields], axis=0))
        fields = [field.take(rows) for field in fields]
    key = pack_key(fields)
    hashes = {} if key.type == pa.int64() else {HASH: pa.array(fingerprints(key))}
    return {KEY: key} | hashes, rows


def records_of(
    grouping: Grouping,
    name: str,
    columns: Mapping[str, pa.Array],
    times: np.ndarray,
    positions: np.ndarray,
    arrival: int = READ_TODAY,
) -> pa.RecordBatch:
    """A missing key matches nothing, so such rows are left out."""
    side = grouping.sides[name]
    if grouping.core:
        return core_records({field: columns[field] for field in grouping.core}, positions)
    keys, rows = keys_of([columns[key_column(field)] for field in side.by])
    rest = {field: columns[field] for field in side.columns}
    rest |= {POSITION: pa.array(positions)} if name == OWN or not side.timed else {}
    if GROUP_START in rest:
        times = arrow.numbers(rest.pop(GROUP_START))
    if rows is not None:
        rest, times = {field: column.take(rows) for field, column in rest.items()}, times[rows]
    if grouping.refresh and name == OWN:
        times = grouping.refresh.cutoffs(times).clip(EARLIEST)
    if side.state:
        rest[ARRIVAL] = pa.array(np.full(len(times), arrival, np.uint8))
    records = with_order(pa.record_batch(keys | rest), times if side.timed else None)
    return with_room(records, by_side(grouping.measures)[name]) if side.state else records


def no_records(grouping: Grouping) -> dict[str, pa.RecordBatch]:
    """An empty batch for each side."""
    none, records = np.empty(0, np.int64), {}
    for name, side in grouping.sides.items():
        columns = {each: pa.array([], _type(column)) for each, column in columns_of([side]).items()}
        columns |= {each: arrow.flat_values(columns[each])[0] for each in side.key_columns}
        records[name] = records_of(grouping, name, columns, none, none)
    return records
