"""All of a job's randomness: hashes of seed, purpose and values. They are part of the dataset format."""

import hashlib
from collections.abc import Sequence

from recprep.schemas.features import MISSING
from recprep.transforms.core.lazy import Tensor, tf

TOKEN_DTYPES = ("int64", "bytes", "bool")
STRING_FINGERPRINTS = 2**63 - 1


def hash_text(*parts: object) -> int:
    """A stable int64."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(errors="surrogateescape"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def mix(values: Tensor) -> Tensor:
    """SplitMix64's output function: a one-to-one map of int64 in which every bit depends on every other."""
    bits = tf.bitcast(values, tf.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint64)))
        if factor:
            bits *= tf.constant(factor, tf.uint64)
    return tf.bitcast(bits, tf.int64)


def fingerprint(tokens: Tensor) -> Tensor:
    """A well-spread int64 for each int64 or string. A uint64 is a string's fingerprint that was taken already."""
    if tokens.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(tokens, STRING_FINGERPRINTS)
    return tf.bitcast(tokens, tf.int64) if tokens.dtype == tf.uint64 else mix(tokens)


def as_fingerprints(tokens: Tensor) -> Tensor:
    """Tokens as the uint64s that stand for strings. An absent integer becomes an absent string."""
    prints = fingerprint(tokens)
    if tokens.dtype == tf.int64:
        prints = tf.where(tf.equal(tokens, MISSING["int64"]), fingerprint(tf.constant(MISSING["bytes"])), prints)
    return tf.bitcast(prints, tf.uint64)


def combine(start: int, columns: Sequence[Tensor]) -> Tensor:
    """One hash of several columns, in which their order matters."""
    hashes = tf.constant(start, tf.int64)
    for column in columns:
        hashes = mix(tf.bitwise.bitwise_xor(hashes, fingerprint(column)))
    return hashes


def uniform(hashes: Tensor) -> Tensor:
    """A float64 in [0, 1) for each hash."""
    return tf.cast(tf.bitwise.bitwise_and(hashes, 2**53 - 1), tf.float64) * 2.0**-53
