"""`hash`."""

from pydantic import Field

from recprep.schemas.model import Section
from recprep.transforms.core import hashing
from recprep.transforms.core.fit import FIRST_ID, MISSING_ID
from recprep.transforms.core.maths import Maths
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Buckets, Link, ids


def hash_ids(xp: Maths, tokens: Stack, buckets: int) -> Stack:
    found = xp.remainder(hashing.fingerprint(xp, tokens.values), buckets) + FIRST_ID
    return Stack(xp.replace(found, tokens.absent, MISSING_ID), None, tokens.splits)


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

    def compute(self, operands: Operands) -> Stack:
        return hash_ids(operands.xp, operands.first.stack, self.options.buckets)
