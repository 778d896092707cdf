"""Numbers the distinct strings among some pieces of a buffer, in the order in which they first appear."""

import numpy as np
from numpy import uint64

from recprep.transforms.core.memory import address, kernel, peek32, peek64, poke32, poke64, prefetch, shift_right

SLACK = 8
"""How many bytes past a string's end may be read."""

_SPREAD = uint64(0x9E3779B97F4A7C15)
_FIRST_BITS = 11
_AHEAD = 24
_SIZE_BITS = 32


def number_strings(buffer: np.ndarray, spans: np.ndarray, give_up_at: int = 0) -> tuple[np.ndarray, np.ndarray] | None:
    """Each string's number, and each number's first string. `spans` is int32 `[strings, 2]`: start and stop.

    With `give_up_at`, it gives None if more than nine in ten of so many strings are distinct.

    >>> text = np.frombuffer(b"abba" + bytes(SLACK), np.uint8)
    >>> [each.tolist() for each in number_strings(text, np.array([[0, 1], [1, 3], [3, 4], [2, 2]], np.int32))]
    [[0, 1, 0, 2], [0, 1, 3]]
    """
    count, spans = len(spans), np.ascontiguousarray(spans)
    codes, firsts = np.empty(count, np.int32), np.empty(count, np.int32)
    places = address(buffer), address(spans), count, address(firsts), address(codes)
    bits, done, found = _FIRST_BITS, 0, 0
    slots = np.zeros(2 << bits, np.int64)
    while True:
        stop = give_up_at if done < give_up_at < count else count
        done, found = _number(*places, done, stop, found, address(slots), bits)
        if done == count:
            return codes, firsts[:found]
        if done == give_up_at and 10 * found > 9 * done:
            return None
        if done < stop:
            old, bits = slots, bits + 2
            slots = np.zeros(2 << bits, np.int64)
            _move(address(old), len(old) // 2, address(slots), bits)


@kernel
def _key(at: int, size: int) -> int:
    """The string itself if it has at most eight bytes, and otherwise a hash."""
    if size <= 8:
        return peek64(at) & ((1 << 4 * size << 4 * size) - 1)  # One shift by all 64 bits is undefined.
    mixed = uint64(peek64(at + size - 8))
    for word in range(at, at + size - 8, 8):
        mixed = (mixed ^ mixed >> uint64(29)) * _SPREAD + uint64(peek64(word))
    return np.int64(mixed)  # type: ignore[return-value]


@kernel
def _slot(key: int, bits: int) -> int:
    return shift_right(np.int64(uint64(key ^ shift_right(key, 29)) * _SPREAD), 64 - bits)


@kernel
def _same_bytes(ours: int, theirs: int, size: int) -> bool:
    """For more than eight bytes."""
    different = peek64(ours + size - 8) ^ peek64(theirs + size - 8)
    for word in range(0, size - 8, 8):
        different |= peek64(ours + word) ^ peek64(theirs + word)
    return different == 0


@kernel
def _move(old: int, count: int, slots: int, bits: int) -> None:
    for at in range(old, old + 16 * count, 16):
        if peek64(at + 8):
            slot = _slot(peek64(at), bits)
            while peek64(slots + 16 * slot + 8):
                slot = (slot + 1) & ((1 << bits) - 1)
            poke64(slots + 16 * slot, peek64(at))
            poke64(slots + 16 * slot + 8, peek64(at + 8))


@kernel
def _number_known(base: int, spans: int, codes: int, string: int, stop: int, slots: int, bits: int) -> int:
    """Goes on while strings are short and lie in their first slots. So small a loop stays in the registers."""
    while string < stop:
        prefetch(base + peek32(spans + 8 * (string + _AHEAD)))
        start = peek32(spans + 8 * string)
        size = peek32(spans + 8 * string + 4) - start
        if size > 8:
            break
        key = _key(base + start, size)
        slot = slots + 16 * _slot(key, bits)
        if (peek64(slot) ^ key) | (peek32(slot + 8) ^ (size + 1)):
            break
        poke32(codes + 4 * string, peek32(slot + 12))
        string += 1
    return string


@kernel
def _number(
    base: int,
    spans: int,
    count: int,
    firsts: int,
    codes: int,
    string: int,
    stop: int,
    found: int,
    slots: int,
    bits: int,
) -> tuple[int, int]:
    """Stops early when half of the slots are taken. A slot holds a key, its string's size plus one, and its number."""
    while True:
        string = _number_known(base, spans, codes, string, min(stop, count - _AHEAD), slots, bits)
        if string >= stop or 2 * found >= 1 << bits:
            return string, found
        at, size = base + peek32(spans + 8 * string), peek32(spans + 8 * string + 4) - peek32(spans + 8 * string)
        key = _key(at, size)
        place = _slot(key, bits)
        while True:
            slot = slots + 16 * place
            if not peek32(slot + 8):
                poke64(slot, key)
                poke64(slot + 8, size + 1 | found << _SIZE_BITS)
                poke32(firsts + 4 * found, string)
                found += 1
                break
            if peek64(slot) == key and peek32(slot + 8) == size + 1:
                first = peek32(firsts + 4 * peek32(slot + 12)) if size > 8 else 0
                if size <= 8 or _same_bytes(at, base + peek32(spans + 8 * first), size):
                    break
            place = (place + 1) & ((1 << bits) - 1)
        poke32(codes + 4 * string, peek32(slot + 12))
        string += 1
