"""Arrow columns to tensors and back, with no Python a value."""

from typing import Any

import numpy as np
import pyarrow as pa

from recprep.schemas.features import VARIABLE

_VALUE_TYPES = {
    "int64": pa.int64(),
    "float32": pa.float32(),
    "bool": pa.bool_(),
    "bytes": pa.large_binary(),
    "bfloat16": pa.uint16(),  # Arrow has no bfloat16, so it holds the bits.
    "float16": pa.float16(),
    "uint8": pa.uint8(),
}


def arrow_type(dtype: str, length: int) -> pa.DataType:
    """The one Arrow type that sources yield and shard encoders take. An absent value or entry is a null.

    >>> [str(arrow_type("int64", length)) for length in (1, 3, -1)]
    ['int64', 'fixed_size_list<item: int64>[3]', 'large_list<item: int64>']
    """
    values = _VALUE_TYPES[dtype]
    return values if length == 1 else pa.large_list(values) if length == VARIABLE else pa.list_(values, length)


def flat_values(column: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
    """A column's values end to end, and for a variable-length one each row's start in them, plus the end."""
    if pa.types.is_fixed_size_list(column.type):
        size = column.type.list_size
        return column.values.slice(column.offset * size, len(column) * size), None
    if not pa.types.is_large_list(column.type):
        return column, None
    splits = np.zeros(len(column) + 1, np.int64)
    np.cumsum(column.value_lengths().fill_null(0).to_numpy(), out=splits[1:])
    return column.flatten(), splits


def byte_ranges(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a `large_binary` array, and each value's start in them, plus the end."""
    if not len(values):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def from_values(values: pa.Array, length: int, splits: np.ndarray | None = None, absent: Any = None) -> pa.Array:
    """The inverse of `flat_values`. `absent` marks the rows of a list column that are null."""
    mask = None if absent is None else pa.array(absent)
    if length == VARIABLE:
        return pa.LargeListArray.from_arrays(splits, values, mask=mask)
    return values if length == 1 else pa.FixedSizeListArray.from_arrays(values, length, mask=mask)


def from_byte_ranges(data: Any, bounds: np.ndarray) -> pa.Array:
    """The inverse of `byte_ranges`."""
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])
