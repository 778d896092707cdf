"""A stable sort that deals keys to bins by their size, which is fastest where they are hashes or rows' numbers."""

import numpy as np
from numpy import uint64

from recprep.transforms.core.memory import address, kernel, leading_zeros, peek32, peek64, poke32, poke64

_FEW = 12
"""So many keys are sorted by insertion."""
_CACHED_ROWS, _BITS_BEYOND_THE_CACHE = 1 << 15, 8
"""More rows than fit in the cache are first dealt to a few bins that do."""


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`np.argsort(keys, kind="stable")` for int64s.

    >>> stable_order(np.array([2**62 + 1, -5, 2**62, -5])).tolist()
    [1, 3, 2, 0]
    """
    count = len(keys)
    if count >= 2**31:
        raise OverflowError("too many rows to sort at once")
    keys, order, sorted_keys = (
        keys.astype(np.int64, "C", "safe", copy=False),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
    )
    spare, ends = np.empty(2 * count, np.int64), np.empty(2 * _CACHED_ROWS + 1, np.int32)
    waiting = np.empty((count // _FEW + 1, 2), np.int64)
    _sort(address(keys), count, address(sorted_keys), address(order), address(spare), address(ends), waiting)
    return order


@kernel
def _sort(given: int, count: int, keys: int, order: int, spare: int, ends: int, waiting: np.ndarray) -> None:
    """`waiting` is a stack of the stretches that are in their bins, and not yet in order."""
    stacked = _deal(given, 0, keys, order, 0, count, ends, waiting, 0)
    while stacked:
        start, stop = waiting[stacked - 1, 0], waiting[stacked - 1, 1]
        size = stop - start
        for at in range(size):
            poke64(spare + 8 * at, peek64(keys + 8 * (start + at)))
        for at in range(size):
            poke64(spare + 8 * (size + at), peek64(order + 8 * (start + at)))
        stacked = _deal(spare, spare + 8 * size, keys, order, start, size, ends, waiting, stacked - 1)


@kernel
def _deal(
    given: int, rows: int, keys: int, order: int, start: int, size: int, ends: int, waiting: np.ndarray, stacked: int
) -> int:
    """Moves keys and their rows to `start`, sorts the small bins, and stacks the others.

    Where `rows` is 0, the rows are numbered from 0.
    """
    if not size:
        return stacked
    low = high = peek64(given)
    for at in range(size):
        low, high = min(low, peek64(given + 8 * at)), max(high, peek64(given + 8 * at))
    bits = _BITS_BEYOND_THE_CACHE if size >= _CACHED_ROWS else 65 - leading_zeros(size)
    shift = uint64(max(64 - leading_zeros(np.int64(_above(low, high))) - bits, 0))
    bins = np.int64(_above(low, high) >> shift) + 1
    for each in range(bins):
        poke32(ends + 4 * each, 0)
    for at in range(size):
        end = ends + 4 * np.int64(_above(low, peek64(given + 8 * at)) >> shift)
        poke32(end, peek32(end) + 1)
    total, before = start, stacked
    for each in range(bins):
        held = peek32(ends + 4 * each)
        poke32(ends + 4 * each, total)
        if held > _FEW and shift:
            waiting[stacked, 0], waiting[stacked, 1] = total, total + held
            stacked += 1
        total += held
    for at in range(size):
        key = peek64(given + 8 * at)
        end = ends + 4 * np.int64(_above(low, key) >> shift)
        place = peek32(end)
        poke32(end, place + 1)
        poke64(keys + 8 * place, key)
        poke64(order + 8 * place, peek64(rows + 8 * at) if rows else at)
    if shift:
        for large in range(before, stacked):
            _insert(keys, order, start, waiting[large, 0])
            start = waiting[large, 1]
        _insert(keys, order, start, total)
    return stacked


@kernel
def _above(low: int, key: int) -> np.uint64:
    """A signed difference could overflow."""
    return uint64(key) - uint64(low)


@kernel
def _insert(keys: int, order: int, start: int, stop: int) -> None:
    for at in range(start + 1, stop):
        key = peek64(keys + 8 * at)
        if key < peek64(keys + 8 * at - 8):
            row, place = peek64(order + 8 * at), at
            while place > start and key < peek64(keys + 8 * place - 8):
                poke64(keys + 8 * place, peek64(keys + 8 * place - 8))
                poke64(order + 8 * place, peek64(order + 8 * place - 8))
                place -= 1
            poke64(keys + 8 * place, key)
            poke64(order + 8 * place, row)
