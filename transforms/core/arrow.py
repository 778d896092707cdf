"""The Arrow columns that sources yield and encoders take, and their buffers as NumPy arrays."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.schemas.features import VARIABLE

_VALUE_TYPES = {
    "int64": pa.int64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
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
    if len(column) and not column.null_count:  # This way imports no pandas, which would delay a reader's first batch.
        offsets = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)
        return column.values[offsets[0] : offsets[-1]], offsets - offsets[0]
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


def length_of(column: pa.Array) -> int:
    """
    >>> [length_of(pa.array([], arrow_type("int64", length))) for length in (1, 3, VARIABLE)]
    [1, 3, -1]
    """
    return VARIABLE if pa.types.is_large_list(column.type) else getattr(column.type, "list_size", 1)


def nulls(values: pa.Array) -> Any:
    """True for each null; None if there are none."""
    if not values.null_count:
        return None
    bits = np.unpackbits(~np.frombuffer(values.buffers()[0], np.uint8), bitorder="little")
    return bits[values.offset : values.offset + len(values)].view(bool)


def absent_rows(columns: Mapping[str, pa.Array]) -> dict[str, np.ndarray]:
    """For each column that some rows lack, which. Under `NAME[]`, the rows whose list lacks an entry.

    >>> absent_rows({"x": pa.array([[1, None], None, [2]], arrow_type("int64", VARIABLE))})
    {'x': array([False,  True, False]), 'x[]': array([ True, False, False])}
    """
    found = {name: nulls(column) for name, column in columns.items() if column.null_count}
    for name, column in columns.items():
        if column.type.num_fields and column.values.null_count:
            values, splits = flat_values(column)
            bounds = np.arange(len(column) + 1) * length_of(column) if splits is None else splits
            gaps = np.diff(np.searchsorted(np.flatnonzero(values.is_null()), bounds)) > 0
            found[f"{name}[]"] = gaps & ~found[name] if name in found else gaps
    return found


def numbers(values: pa.Array) -> np.ndarray:
    """The values, with whatever lies under the nulls. It is a view, but for bools."""
    data = values.buffers()[1] or b""
    if values.type == pa.bool_():
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return bits[values.offset : values.offset + len(values)].view(bool)
    dtype = _numpy_dtype(values.type)
    return np.frombuffer(data, dtype, len(values), values.offset * dtype.itemsize)


@functools.cache
def _numpy_dtype(kind: pa.DataType) -> np.dtype:
    return np.dtype(kind.to_pandas_dtype())


def from_numbers(values: np.ndarray, absent: np.ndarray | None = None) -> pa.Array:
    """The inverse of `numbers`, for the values end to end. Unlike `pa.array`, it imports no pandas."""
    flat = values.ravel()
    data = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [_validity(absent), pa.py_buffer(data)])


def take(rows: Any, places: np.ndarray) -> Any:
    """`rows.take(places)`, of an array or a batch, for places that are known to lie within it."""
    import pyarrow.compute  # A reader's first batch would wait for it.

    return pyarrow.compute.take(rows, from_numbers(places), boundscheck=False)


def with_nulls(values: pa.Array, absent: np.ndarray) -> pa.Array:
    """The same flat values, with nulls just where `absent` is true."""
    validity = _validity(np.concatenate([np.zeros(values.offset, bool), absent]))
    return pa.Array.from_buffers(values.type, len(values), [validity, *values.buffers()[1:]], offset=values.offset)


def _validity(absent: np.ndarray | None) -> pa.Buffer | None:
    return None if absent is None else pa.py_buffer(~np.packbits(absent, bitorder="little"))
