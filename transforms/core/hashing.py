"""All of a job's randomness: hashes of seed, purpose and values. They are part of the dataset format."""

import hashlib
from collections.abc import Sequence

import numpy as np

from recprep.transforms.core.maths import TEXT, Array, Maths

TOKEN_DTYPES = ("int64", "bytes", "bool")

_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
_FACTORS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def hash_text(*parts: object) -> int:
    """A stable int64."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(errors="surrogateescape"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def mix(xp: Maths, values: Array) -> Array:
    """SplitMix64's output function: a one-to-one map of int64 in which every bit depends on every other."""
    bits = xp.view(values, "uint64")
    for shift, factor in zip(_SHIFTS, _FACTORS, strict=False):
        bits = (bits ^ xp.right_shift(bits, shift)) * factor
    return xp.view(bits ^ xp.right_shift(bits, _SHIFTS[-1]), "int64")


def fingerprint(xp: Maths, tokens: Array) -> Array:
    """A well-spread int64 for each integer, bool or string. A uint64 is a fingerprint that was taken already."""
    if tokens.dtype == np.uint64:
        return xp.view(tokens, "int64")
    return xp.fingerprint(tokens) if tokens.dtype == TEXT else mix(xp, xp.astype(tokens, "int64"))


def as_fingerprints(xp: Maths, tokens: Array) -> Array:
    """The uint64s that can stand for the tokens, where nothing else is needed of them."""
    return tokens if tokens.dtype == np.uint64 else xp.view(fingerprint(xp, tokens), "uint64")


def combine(xp: Maths, start: int, columns: Sequence[Array]) -> Array:
    """One hash of several columns, in which their order matters."""
    hashes = np.int64(start)
    for column in columns:
        hashes = mix(xp, fingerprint(xp, column) ^ hashes)
    return hashes


def uniform(xp: Maths, hashes: Array) -> Array:
    """A float64 in [0, 1) for each hash."""
    return xp.astype(hashes & (2**53 - 1), "float64") * 2.0**-53
