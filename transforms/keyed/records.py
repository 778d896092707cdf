"""The records that are regrouped in place of whole rows.

Their `ORDER` is 20 bits of the key's hash, called its bucket, and then 44 bits of time. So one sort by one number
brings a key's records together and puts them in order of time, however many there are.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.schemas.joins import EVENT_TIMES
from recprep.transforms.core import arrow
from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.ranges import running_sum

KEY, HASH, POSITION = (f"\0{name}" for name in ("key", "hash", "position"))
"""`KEY` is an int64, or else bytes with a `HASH`. `POSITION` leads back to the row."""

PLACE, GROUP_PLACE, GROUP_START = (f"\0{name}" for name in ("place", "group place", "group start"))
"""With `groups`: a number that ascends through the input, the least of those in a row's group, and its first time."""
BEFORE_ALL = -1
"""The `PLACE` of a record from an earlier run."""

NOBODY = 2**63 - 1
"""The position of a record from an earlier run, which asks nothing."""

ARRIVAL = "\0arrival"
"""In a series, how a record came to this run: one of the following."""
KEPT_FOR_GOOD, KEPT_FOR_NOW, SENT_AGAIN, READ_TODAY = range(4)
"""A record is kept only for now if the next run will send its row again."""
CAME_LATE = 4
"""Added to that of a kept event, if it is from before the cutoff that had been served when it came."""

TIME_BITS = 44
END_OF_TIME = 2**TIME_BITS - 1
EARLIEST, LATEST = EVENT_TIMES


def pack_key(fields: Sequence[pa.Array]) -> pa.Array:
    """One column that is equal in two rows just if all of `fields` are. They hold no nulls."""
    fields = [field.cast(pa.int64()) if field.type == pa.bool_() else field for field in fields]
    if len(fields) == 1:
        return fields[0]
    parts = []
    for field in fields:
        is_text = field.type == pa.large_binary()
        words = (pc.binary_length(field) if is_text else field).to_numpy()
        parts += [arrow.from_byte_ranges(words, np.arange(0, 8 * len(words) + 1, 8)), *[field] * is_text]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


def unpack_key(key: pa.Array, dtypes: Sequence[str]) -> list[pa.Array]:
    """The inverse of `pack_key`.

    >>> fields = [pa.array([b"ab", b""], pa.large_binary()), pa.array([True, False])]
    >>> unpack_key(pack_key(fields), ["bytes", "bool"]) == fields
    True
    """
    fields = [key]
    if len(dtypes) > 1:
        (data, bounds), fields = arrow.byte_ranges(key), []
        starts = bounds[:-1]
        for dtype in dtypes:
            words, starts = data[starts[:, None] + np.arange(8)].view(np.int64).reshape(-1), starts + 8
            if dtype == "bytes":
                ends = running_sum(words)
                text = data[np.repeat(starts - ends[:-1], words) + np.arange(ends[-1])]
                starts = starts + words
            fields.append(arrow.from_byte_ranges(text, ends) if dtype == "bytes" else pa.array(words))
    return [field.cast(arrow.arrow_type(dtype, 1)) for field, dtype in zip(fields, dtypes, strict=True)]


def hashes_of(records: pa.RecordBatch) -> np.ndarray:
    """A uint64 for each key, whose high bits are well spread even among the keys of one bucket."""
    return numbers_of(records) * np.uint64(0x9E3779B97F4A7C15)


def with_order(records: pa.RecordBatch, times: np.ndarray | None) -> pa.RecordBatch:
    numbers = numbers_of(records) * np.uint64(0xBF58476D1CE4E5B9)
    numbers ^= numbers >> np.uint64(29)
    numbers *= np.uint64(0x94D049BB133111EB)
    order = numbers.view(np.int64) & ~END_OF_TIME
    return records.append_column(ORDER, pa.array(order if times is None else order + (times - EARLIEST)))


def times_of(records: pa.RecordBatch) -> np.ndarray:
    """Milliseconds since `EARLIEST`."""
    return records[ORDER].to_numpy() & END_OF_TIME


def numbers_of(records: pa.RecordBatch) -> np.ndarray:
    """A uint64 for each key: itself, or the hash of its bytes."""
    return records[KEY if records[KEY].type == pa.int64() else HASH].to_numpy().view(np.uint64)
