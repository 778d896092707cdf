"""`vocabulary` and `hash`: from tokens to ids."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from recprep.schemas.features import Feature
from recprep.transforms.core import hashing
from recprep.transforms.core.absent import missing_value
from recprep.transforms.core.fit import FIRST_ID, MISSING_ID, next_id, vocabulary_salt
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Batch, Stack
from recprep.transforms.features.operations.link import Link, Statistic


def hash_ids(tokens: Tensor, buckets: int) -> Tensor:
    fingerprints = hashing.fingerprint(tokens)
    marker = missing_value(tf.int64 if tokens.dtype == tf.int64 else tf.string)
    missing = tf.equal(fingerprints, hashing.fingerprint(marker))
    return tf.where(missing, tf.constant(MISSING_ID, tf.int64), fingerprints % buckets + FIRST_ID)


class Hash(Link):
    """Ids: 0 padding, 1 missing, then the buckets."""

    accepts = hashing.TOKEN_DTYPES
    only_hashes = True

    def result(self, feature: str, spec: Feature) -> Feature:
        return Feature("int64", spec.length, cardinality=FIRST_ID + self.options.buckets)

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        return hash_ids(stack.values, self.options.buckets)


class Vocabulary(Link):
    """Ids: 0 padding, 1 missing, the out-of-vocabulary buckets, then tokens by falling count, ties by value."""

    accepts = hashing.TOKEN_DTYPES
    only_hashes = True
    statistic: ClassVar[Statistic | None] = "vocabulary"

    def entry(self, feature: str) -> str:
        return f"{self.options.shared}:shared" if self.options.shared else super().entry(feature)

    def result(self, feature: str, spec: Feature) -> Feature:
        statistics = self.statistics(feature)
        cardinality = self.options.capacity or (next_id(statistics, self.options) if statistics else None)
        return Feature("int64", spec.length, cardinality=cardinality)

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        (table,) = self.resources()
        fingerprints = hashing.fingerprint(stack.values)
        salts = np.array([vocabulary_salt(self.entry(name)) for name in self.sources]).reshape(-1, 1, 1)
        ids = table.lookup(tf.bitwise.bitwise_xor(fingerprints, salts))
        if self.options.oov_buckets == 1:
            return ids
        return tf.where(tf.equal(ids, FIRST_ID), fingerprints % self.options.oov_buckets + FIRST_ID, ids)

    def resources(self) -> list[Any]:
        assert self.fit, "the step is not fitted"
        return [self.fit.table]


@dataclass(frozen=True)
class BorrowedVocabulary(Vocabulary):
    """Looks tokens up in another feature's vocabulary, whose options it has."""

    lent: str = ""
    """That vocabulary's entry."""
    needs_fit = True
    statistic = None

    def entry(self, feature: str) -> str:
        return self.lent
