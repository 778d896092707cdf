"""`hash`."""

from pydantic import Field

from recprep.schemas.model import Section
from recprep.transforms.core import hashing
from recprep.transforms.core.absent import missing_value
from recprep.transforms.core.fit import FIRST_ID, MISSING_ID
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Buckets, Link, ids


def hash_ids(tokens: Tensor, buckets: int) -> Tensor:
    fingerprints = hashing.fingerprint(tokens)
    marker = missing_value(tf.int64 if tokens.dtype == tf.int64 else tf.string)
    missing = tf.equal(fingerprints, hashing.fingerprint(marker))
    return tf.where(missing, tf.constant(MISSING_ID, tf.int64), fingerprints % buckets + FIRST_ID)


class Hash(Link):
    """Ids: 0 padding, 1 missing, then the buckets."""

    name = "hash"
    summary = "The id of the token's hash bucket."
    accepts = hashing.TOKEN_DTYPES
    by_position = takes_tokens = only_hashes = True

    class Options(Section):
        buckets: Buckets = Field(description="The number of ids that tokens are hashed to.")

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ids(first, FIRST_ID + self.options.buckets)

    def compute(self, operands: Operands) -> Tensor:
        return hash_ids(operands.values, self.options.buckets)
