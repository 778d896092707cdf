"""A table from int64 keys to ids, for the NumPy operations."""

import numpy as np
from numpy import uint64

from recprep.transforms.core.compiled import plain
from recprep.transforms.core.memory import kernel, prefetch

_FREE = -1
_SPREAD = uint64(0x9E3779B97F4A7C15)
_AHEAD = 16
"""How many keys before its turn a key's slot is asked for, so that it is in the cache by then."""


class HashTable:
    """Open addressing, in 32 bytes a key. It never changes, so any number of threads may use it.

    >>> HashTable(np.array([7, -3]), np.array([0, 5]), default=9).find(np.array([[-3, 7, 0]])).tolist()
    [[5, 0, 9]]
    """

    def __init__(self, keys: np.ndarray, values: np.ndarray, default: int) -> None:
        self._slots, self._default = np.full((2 * len(keys) + 1, 2), _FREE), default
        _insert(self._slots, plain(keys), plain(values))

    def find(self, keys: np.ndarray) -> np.ndarray:
        found = np.empty(keys.size, np.int64)
        _find(self._slots, plain(keys), self._default, found)
        return found.reshape(keys.shape)


@kernel
def _first_slot(key: int, count: int) -> int:
    return np.int64((uint64(key) * _SPREAD >> uint64(32)) * uint64(count) >> uint64(32))  # type: ignore[return-value]


@kernel
def _slot_of(slots: np.ndarray, keys: np.ndarray, at: int) -> int:
    """The slot that holds `keys[at]`, or the free one where it would be."""
    prefetch(slots.ctypes.data + 16 * _first_slot(keys[min(at + _AHEAD, len(keys) - 1)], len(slots)))
    slot = _first_slot(keys[at], len(slots))
    while slots[slot, 0] != keys[at] and slots[slot, 1] != _FREE:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@kernel
def _insert(slots: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    for at in range(len(keys)):
        slot = _slot_of(slots, keys, at)
        slots[slot, 0], slots[slot, 1] = keys[at], values[at]


@kernel
def _find(slots: np.ndarray, keys: np.ndarray, default: int, found: np.ndarray) -> None:
    for at in range(len(keys)):
        value = slots[_slot_of(slots, keys, at), 1]
        found[at] = default if value == _FREE else value
