"""Numbers the distinct strings among some pieces of a buffer, in the order in which they first appear."""

import numpy as np
from numpy import uint64

from recprep.transforms.core.memory import address, kernel, peek64, prefetch

SLACK = 8
"""How many bytes past a string's end may be read."""

_SPREAD = uint64(0x9E3779B97F4A7C15)
_FIRST_SLOTS, _MOST_SLOTS_AT_ONCE = 1 << 12, 1 << 17
_AHEAD = 24


def number_strings(buffer: np.ndarray, spans: np.ndarray, give_up_at: int = 0) -> tuple[np.ndarray, np.ndarray] | None:
    """Each string's number, and each number's first string. `spans` is int32 `[strings, 2]`: start and stop.

    With `give_up_at`, it gives None if more than nine in ten of so many strings are distinct.

    >>> text = np.frombuffer(b"abba" + bytes(SLACK), np.uint8)
    >>> [each.tolist() for each in number_strings(text, np.array([[0, 1], [1, 3], [3, 4], [2, 2]], np.int32))]
    [[0, 1, 0, 2], [0, 1, 3]]
    """
    count = len(spans)
    codes, firsts, keys = np.empty(count, np.int32), np.empty(count, np.int32), np.empty((count, 2), np.int64)
    slots, done, found = np.zeros(_FIRST_SLOTS, np.int32), 0, 0
    while True:
        stop = give_up_at if done < give_up_at < count else count
        done, found = _number(address(buffer), spans, done, stop, found, slots, keys, firsts, codes)
        if done == count:
            return codes, firsts[:found]
        if done == give_up_at and 10 * found > 9 * done:
            return None
        if done < stop:
            slots = np.zeros(len(slots) * (8 if len(slots) < _MOST_SLOTS_AT_ONCE else 4), np.int32)
            _fill(slots, keys, found)


@kernel
def _key(at: int, size: int) -> int:
    """The string itself if it has at most eight bytes, and otherwise a hash."""
    if size <= 8:
        half = 4 * (8 - size)  # One shift by all 64 bits is undefined.
        return peek64(at) << half << half
    mixed = uint64(peek64(at + size - 8))
    for word in range(at, at + size - 8, 8):
        mixed = (mixed ^ mixed >> uint64(29)) * _SPREAD + uint64(peek64(word))
    return np.int64(mixed)  # type: ignore[return-value]


@kernel
def _slot(key: int, size: int, slots: int) -> int:
    mixed = (uint64(key) ^ uint64(key) >> uint64(32)) + uint64(size)
    return (mixed * _SPREAD >> uint64(32)) * uint64(slots) >> uint64(32)  # type: ignore[return-value]


@kernel
def _same_bytes(ours: int, theirs: int, size: int) -> bool:
    """For more than eight bytes."""
    different = peek64(ours + size - 8) ^ peek64(theirs + size - 8)
    for word in range(0, size - 8, 8):
        different |= peek64(ours + word) ^ peek64(theirs + word)
    return different == 0


@kernel
def _fill(slots: np.ndarray, keys: np.ndarray, found: int) -> None:
    for code in range(found):
        slot = _slot(keys[code, 0], keys[code, 1], len(slots))
        while slots[slot]:
            slot = (slot + uint64(1)) & uint64(len(slots) - 1)
        slots[slot] = code + 1


@kernel
def _number(
    base: int,
    spans: np.ndarray,
    start: int,
    stop: int,
    found: int,
    slots: np.ndarray,
    keys: np.ndarray,
    firsts: np.ndarray,
    codes: np.ndarray,
) -> tuple[int, int]:
    """Stops early when a quarter of the slots are taken. A slot holds a number plus one, or zero."""
    last, mask = uint64(len(spans) - 1), uint64(len(slots) - 1)
    for string in range(uint64(start), uint64(stop)):
        prefetch(base + spans[min(string + uint64(_AHEAD), last), 0])
        at, size = base + spans[string, 0], spans[string, 1] - spans[string, 0]
        key = _key(at, size)
        slot = _slot(key, size, len(slots))
        while True:
            code = uint64(slots[slot] - 1)
            if not slots[slot]:
                if 4 * found >= len(slots):
                    return np.int64(string), found  # type: ignore[return-value]
                code, found = uint64(found), found + 1
                slots[slot], keys[code, 0], keys[code, 1], firsts[code] = found, key, size, string
                break
            is_alike = (keys[code, 0] == key) & (keys[code, 1] == size)
            if is_alike and (size <= 8 or _same_bytes(at, base + spans[firsts[code], 0], size)):
                break
            slot = (slot + uint64(1)) & mask
        codes[string] = code
    return stop, found
