"""Records that an earlier run kept, as today's run must have them: in today's columns, and without erased ids."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.schemas.features import VARIABLE, Scalar
from recprep.transforms.core import arrow
from recprep.transforms.keyed.measures import KEPT, flags, plain_name
from recprep.transforms.keyed.records import ARRIVAL, KEPT_FOR_GOOD, KEY, unpack_key
from recprep.transforms.rows.events import PLACE_IN_LINE

Ids = Mapping[str, Sequence[Scalar]]
"""By the name of a column, or of a part of the key."""


def as_today(records: pa.RecordBatch, schema: pa.Schema, kept_as: Mapping[str, str]) -> pa.RecordBatch:
    """`kept_as` gives the name that each of today's columns had. A twin that was not kept is made of its column."""

    def then(name: str) -> str:
        def one(part: str) -> str:
            plain = plain_name(part)
            return part.removesuffix(plain) + kept_as.get(plain, plain)

        return "\1".join(map(one, name.split("\1")))

    if ARRIVAL not in records.schema.names:  # An earlier release kept them.
        records = records.append_column(ARRIVAL, pa.array(np.full(len(records), KEPT_FOR_GOOD, np.uint8)))
    if PLACE_IN_LINE in schema.names:  # A key's record from an earlier run stays, whatever its place.
        records = records.append_column(PLACE_IN_LINE, pa.nulls(len(records), schema.field(PLACE_IN_LINE).type))
    names = [then(name) if then(name) in records.schema.names else plain_name(then(name)) for name in schema.names]
    return pa.record_batch(
        [widened(records[name], kind) for name, kind in zip(names, schema.types, strict=True)], schema
    )


def widened(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A float32 stands for the shortest decimal that gives it, so that 0.7 still equals a condition's 0.7.

    >>> widened(pa.array([0.7], pa.float32()), pa.float64()).to_pylist()
    [0.7]
    """
    return column.cast(pa.string()).cast(kind) if (column.type, kind) == (pa.float32(), pa.float64()) else column


def without_values(column: pa.Array, ids: Sequence[Scalar]) -> pa.Array:
    """With a null in place of each of the ids."""
    values, splits = arrow.flat_values(column)
    values = pc.if_else(pc.is_in(values, pa.array(ids, values.type)), None, values)
    length = getattr(column.type, "list_size", 1 if splits is None else VARIABLE)
    return arrow.from_values(values, length, splits, arrow.nulls(column))


def erase(
    records: pa.RecordBatch, dropped: Ids, blanked: Ids, key: Sequence[tuple[str, str]]
) -> tuple[pa.RecordBatch, pa.Array]:
    """The records without those that have a `dropped` id, and without the `blanked` values; and the lost ones' keys.

    `key` has the name and dtype of each part. A record that holds the totals of others only loses its value.
    """
    names, lost = records.schema.names, np.zeros(len(records), bool)
    holds_totals = np.any([lost, *(flags(records[n].is_valid()) for n in names if n.startswith(KEPT))], axis=0)
    if any(name in dropped for name, _ in key):
        for (name, _), part in zip(key, unpack_key(records[KEY], [dtype for _, dtype in key]), strict=True):
            lost |= flags(pc.is_in(part, pa.array(dropped.get(name, ()), part.type)))
    for name in (dropped.keys() | blanked.keys()) & set(names):
        if name in dropped:
            lost |= flags(pc.is_in(records[name], pa.array(dropped[name], records[name].type))) & ~holds_totals
        ids = [*dropped.get(name, ()), *blanked.get(name, ())]
        records = records.set_column(names.index(name), name, without_values(records[name], ids))
    return (records.filter(~lost) if lost.any() else records), records[KEY].filter(lost)
