"""The NumPy operations that are kernels, since NumPy's own are slow or differ between processors."""

import math

import numpy as np

from recprep.transforms.core.compiled import kernel, plain

_LOGS_OF_COUNTS = np.array([math.log1p(count) for count in range(4096)])


def log1p(values: np.ndarray) -> np.ndarray:
    """The C library's, for float64s that are not negative. Most are small counts, whose results are looked up."""
    results = np.empty(values.size)
    _log1p(values.ravel(), _LOGS_OF_COUNTS, results)
    return results.reshape(values.shape)


@kernel
def _log1p(values: np.ndarray, of_counts: np.ndarray, results: np.ndarray) -> None:
    for at in range(len(values)):
        value = values[at]
        count = int(value) if 0 <= value < len(of_counts) else 0
        results[at] = of_counts[count] if count == value else math.log1p(value)


def for_entries(of_rows: np.ndarray, splits: np.ndarray) -> np.ndarray:
    found = np.empty(splits[-1], of_rows.dtype)
    words = f"u{of_rows.itemsize}"
    _for_entries(plain(of_rows).view(words), plain(splits), found.view(words))
    return found[None, :, None]


@kernel
def _for_entries(of_rows: np.ndarray, splits: np.ndarray, found: np.ndarray) -> None:
    for row in range(len(of_rows)):
        value = of_rows[row]
        for at in range(np.uint64(splits[row]), np.uint64(splits[row + 1])):
            found[at] = value


def row_sums(values: np.ndarray, splits: np.ndarray) -> np.ndarray:
    sums = np.empty(len(splits) - 1, np.int64)
    _row_sums(plain(values), plain(splits), sums)
    return sums


@kernel
def _row_sums(values: np.ndarray, splits: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(sums)):
        total = 0
        for at in range(np.uint64(splits[row]), np.uint64(splits[row + 1])):
            total += values[at]
        sums[row] = total


def count_reached(bounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    counts = np.empty(values.shape, np.int64)
    _count_reached(bounds, np.require(values, requirements=["C", "A", "W"]), counts)
    return counts


@kernel
def _count_reached(bounds: np.ndarray, values: np.ndarray, counts: np.ndarray) -> None:
    """A binary search whose steps do not branch."""
    for column in range(values.shape[0]):
        of_column = bounds[min(column, bounds.shape[0] - 1)]
        for row in range(values.shape[1]):
            for place in range(values.shape[2]):
                own, value = of_column[min(place, bounds.shape[1] - 1)], values[column, row, place]
                first, left = 0, len(own)
                while left > 1:
                    first += (left >> 1) * (own[first + (left >> 1) - 1] <= value)
                    left -= left >> 1
                counts[column, row, place] = first + (own[first] <= value)
