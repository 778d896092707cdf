"""Lists that are views of shared values, as the histories of one user's rows are. They are copied once, when needed.

No view is null.
"""

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.core.compiled import plain
from recprep.transforms.core.memory import address, copy, kernel, prefetch

_STEP, _AHEAD = 128, 8
_SHORT = 4
"""Copying so many numbers a row is quicker than finding which rows share them."""


def is_view(column: pa.Array) -> bool:
    return pa.types.is_large_list_view(column.type)


def without_views(column: pa.Array) -> pa.Array:
    """
    >>> views = pa.LargeListViewArray.from_arrays([1, 0], [2, 2], pa.array([7, 8, 9]))
    >>> without_views(views).values.to_pylist()
    [8, 9, 7, 8]
    """
    if not is_view(column):
        return column
    values, bounds = _gathered(column.values, arrow.numbers(column.offsets), arrow.numbers(column.sizes))
    return pa.LargeListArray.from_arrays(arrow.from_numbers(bounds), values)


def take_rows(rows: pa.RecordBatch, places: np.ndarray) -> pa.RecordBatch:
    """`rows.take(places)`. A list is copied as a whole, where Arrow would take each of its entries by its own index.

    >>> rows = pa.record_batch({"x": pa.array([[1], [2, 3]], pa.large_list(pa.int64()))})
    >>> take_rows(rows, np.array([1, 0])).to_pylist()
    [{'x': [2, 3]}, {'x': [1]}]
    """
    if not any(map(pa.types.is_large_list, rows.schema.types)):
        return arrow.take(rows, places)
    return pa.record_batch([_taken(column, places) for column in rows.columns], rows.schema)


def _taken(column: pa.Array, places: np.ndarray) -> pa.Array:
    if not pa.types.is_large_list(column.type) or column.null_count:
        return arrow.take(column, places)
    values, splits = arrow.flat_values(column)
    assert splits is not None
    values, bounds = _gathered(values, splits.take(places), np.diff(splits).take(places))
    return pa.LargeListArray.from_arrays(arrow.from_numbers(bounds), values, column.type)


def compacted(column: pa.Array) -> pa.Array:
    """Views of only those values that they show. Long ones go on sharing them.

    >>> views = compacted(pa.LargeListViewArray.from_arrays([12, 0, 10], [6, 1, 6], pa.array(range(20))))
    >>> views.offsets.to_pylist(), views.values.to_pylist()
    ([3, 0, 1], [0, 10, 11, 12, 13, 14, 15, 16, 17])
    """
    if not is_view(column):
        return column
    starts, sizes = arrow.numbers(column.offsets), arrow.numbers(column.sizes)
    if _are_numbers(column.values) and sizes.sum() <= _SHORT * len(sizes):
        values, bounds = _gathered(column.values, starts, sizes)
        return pa.LargeListViewArray.from_arrays(arrow.from_numbers(bounds[:-1]), arrow.from_numbers(sizes), values)
    rows = np.flatnonzero(sizes)
    rows = rows[np.argsort(starts[rows])]
    low, high = starts[rows], starts[rows] + sizes[rows]
    shown_before = np.append(0, np.maximum.accumulate(high))[:-1]
    first_new = np.maximum(low, shown_before)
    values, bounds = _gathered(column.values, first_new, np.maximum(high - first_new, 0))
    moved = np.zeros(len(column), np.int64)
    moved[rows] = bounds[:-1] - (first_new - low)
    return pa.LargeListViewArray.from_arrays(arrow.from_numbers(moved), arrow.from_numbers(sizes), values)


def _are_numbers(values: pa.Array) -> bool:
    return pa.types.is_integer(values.type) or pa.types.is_floating(values.type)


def _gathered(values: pa.Array, starts: np.ndarray, sizes: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The ranges of `values` end to end, and where each starts then, plus the end."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    if values.null_count or not _are_numbers(values):
        places = np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])
        return values.take(arrow.from_numbers(places)), bounds
    return arrow.from_numbers(copy_ranges(arrow.numbers(values), starts, bounds)), bounds


def copy_ranges(numbers: np.ndarray, starts: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts`, end to end, so that they lie between the `bounds`."""
    numbers, found = np.ascontiguousarray(numbers), np.empty(bounds[-1], numbers.dtype)
    _copy_ranges(address(numbers), numbers.nbytes, numbers.itemsize, plain(starts), bounds, address(found))
    return found


@kernel
def _copy_ranges(given: int, given_bytes: int, width: int, starts: np.ndarray, bounds: np.ndarray, found: int) -> None:
    total = width * bounds[-1]
    for row in range(len(starts)):
        prefetch(given + width * starts[min(row + _AHEAD, len(starts) - 1)])
        size = width * (bounds[row + 1] - bounds[row])
        target, source = found + width * bounds[row], given + width * starts[row]
        if size <= _STEP <= min(total - width * bounds[row], given_bytes - width * starts[row]):
            copy(target, source, _STEP)  # A fixed size needs no call, and the next row overwrites the excess.
        else:
            copy(target, source, size)
