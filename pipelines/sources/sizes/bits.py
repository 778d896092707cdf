"""Reads numbers from bytes that may be damaged, and never past their end."""

import numpy as np

from recprep.transforms.core.compiled import kernel


@kernel
def byte_at(data: np.ndarray, at: int) -> np.int64:
    """Numba would keep it unsigned, and make floats of its sums with signed numbers."""
    return np.int64(data[at])


@kernel
def varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """The number at `at`, and its end. One of more than 56 bits comes out smaller."""
    value = shift = 0
    while at < len(data):
        value, shift, at = value | (byte_at(data, at) & 127) << min(shift, 49), shift + 7, at + 1
        if data[at - 1] < 128:
            break
    return value, at
