"""Tables from int64 keys to ids."""

import numpy as np
from numpy import uint64

from recprep.transforms.core.compiled import plain
from recprep.transforms.core.memory import kernel, prefetch

_FREE = -1
_FIRST_SLOTS = 1 << 15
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


class Numbering:
    """Numbers keys from 0, in the order in which they first appear.

    >>> numbering = Numbering()
    >>> numbering.of(np.array([7, -1, 7])).tolist(), numbering.of(np.array([5, -1])).tolist(), numbering.count
    ([0, 1, 0], [2, 1], 3)
    """

    def __init__(self) -> None:
        self._slots, self.count = np.full((_FIRST_SLOTS, 2), _FREE), 0

    def of(self, keys: np.ndarray) -> np.ndarray:
        keys, numbers, done = plain(keys), np.empty(len(keys), np.int32), 0
        while True:
            done, self.count = _number(self._slots, keys, done, self.count, numbers)
            if done == len(keys):
                return numbers
            known = self._slots[self._slots[:, 1] != _FREE]
            self._slots = np.full((3 * len(self._slots), 2), _FREE)
            _insert(self._slots, plain(known[:, 0]), plain(known[:, 1]))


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


@kernel
def _number(slots: np.ndarray, keys: np.ndarray, done: int, count: int, numbers: np.ndarray) -> tuple[int, int]:
    """Stops early when half of the slots are taken. Returns the keys that are done, and the numbers given out."""
    while done < len(keys) and 2 * count < len(slots):
        slot = _slot_of(slots, keys, done)
        if slots[slot, 1] == _FREE:
            slots[slot, 0], slots[slot, 1] = keys[done], count
            count += 1
        numbers[done] = slots[slot, 1]
        done += 1
    return done, count
