"""FarmHash's Fingerprint64, which is frozen, of Arrow strings. TensorFlow's `to_hash_bucket_fast` gives the same."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64

from recprep.transforms.core.memory import kernel, peek8, peek32, peek64

_K0, _K1, _K2 = map(uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_MODULUS = uint64(2**63 - 1)
_SEED, _SHIFT = uint64(81), uint64(113)


def fingerprints(tokens: pa.Array) -> np.ndarray:
    """An int64 that is not negative for each `large_binary` token. A null gets that of whatever lies under it."""
    hashes = np.empty(len(tokens), np.int64)
    if len(tokens):
        _, bounds, data = tokens.buffers()
        _hash_all(data.address if data else 0, bounds.address + 8 * tokens.offset, hashes)
    return hashes


@kernel
def _word(at: int) -> Any:
    return uint64(peek64(at))


@kernel
def _rotate(word: Any, bits: int) -> Any:
    return word >> uint64(bits) | word << uint64(64 - bits)


@kernel
def _fold(word: Any) -> Any:
    return word ^ word >> uint64(47)


@kernel
def _join(first: Any, second: Any, factor: Any) -> Any:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor


@kernel
def _join_four(first: Any, second: Any, last: Any, before_last: Any, twist: Any, factor: Any) -> Any:
    """Returns the joined words, and the left half of what was joined."""
    left = _rotate(first + second, 43) + _rotate(last, 30) + before_last
    return _join(left, first + _rotate(second + twist, 18) + last, factor), left


@kernel
def _absorb(at: int, first: Any, second: Any) -> tuple[Any, Any]:
    """Two words of state after 32 more bytes."""
    first += _word(at)
    total = first + _word(at + 8) + _word(at + 16)
    return total + _word(at + 24), _rotate(second + first + _word(at + 24), 21) + _rotate(total, 44) + first


@kernel
def _hash_long(at: int, size: int) -> Any:
    """For more than 64 bytes, in blocks of 64. The last block overlaps the one before, and has its own factors."""
    x, y = _SEED * _K2 + _word(at), _SEED * _K1 + _SHIFT
    z, factor, weight = _fold(y * _K2 + _SHIFT) * _K2, _K1, uint64(1)
    v0 = v1 = w0 = w1 = uint64(0)
    for start in range(at, at + size, 64):
        block = min(start, at + size - 64)
        if start + 64 >= at + size:
            factor, weight = _K1 + ((z & uint64(0xFF)) << uint64(1)), uint64(9)
            w0 += uint64((size - 1) & 63)
            v0 += w0
            w0 += v0
        x = _rotate(x + y + v0 + _word(block + 8), 37) * factor ^ w1 * weight
        y = _rotate(y + v1 + _word(block + 48), 42) * factor + v0 * weight + _word(block + 40)
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb(block, v1 * factor, x + w0)
        w0, w1 = _absorb(block + 32, z + w1, y + _word(block + 16))
        x, z = z, x
    return _join(_join(v0, w0, factor) + _fold(y) * _K0 + z, _join(v1, w1, factor) + x, factor)


@kernel
def _hash(at: int, size: int) -> int:
    end, factor, result = at + size, _K2 + uint64(2 * size), _K2
    if size > 64:
        result = _hash_long(at, size)
    elif size > 16:
        first = _word(at) * (_K2 if size > 32 else _K1)
        result, left = _join_four(first, _word(at + 8), _word(end - 8) * factor, _word(end - 16) * _K2, _K2, factor)
        if size > 32:
            last, before_last = (left + _word(end - 32)) * factor, (result + _word(end - 24)) * factor
            result, _ = _join_four(_word(at + 16) * factor, _word(at + 24), last, before_last, first, factor)
    elif size >= 8:
        first, last = _word(at) + _K2, _word(end - 8)
        result = _join(_rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor)
    elif size >= 4:
        result = _join(uint64(size + (peek32(at) << 3)), uint64(peek32(end - 4)), factor)
    elif size:
        first, last = uint64(peek8(at) + (peek8(at + size // 2) << 8)), uint64(size + (peek8(end - 1) << 2))
        result = _fold(first * _K2 ^ last * _K0) * _K2
    return np.int64(result % _MODULUS)  # type: ignore[return-value]


@kernel
def _hash_all(data: int, bounds: int, hashes: np.ndarray) -> None:
    for token in range(len(hashes)):
        start = peek64(bounds + 8 * token)
        hashes[token] = _hash(data + start, peek64(bounds + 8 * token + 8) - start)
