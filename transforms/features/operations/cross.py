"""`cross`."""

from collections.abc import Sequence

from pydantic import Field

from recprep.schemas.model import Names, Section
from recprep.transforms.core import hashing
from recprep.transforms.core.absent import is_missing, missing_value
from recprep.transforms.core.fit import FIRST_ID
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.hash import hash_ids
from recprep.transforms.features.operations.link import Buckets, Link, ids


class Cross(Link):
    """One token for each value of the feature together with the row's other values; missing if any of them is."""

    name = "cross"
    summary = "One token for each combination of values."
    accepts = accepts_others = hashing.TOKEN_DTYPES
    by_position = takes_tokens = only_hashes = True

    class Options(Section):
        others: Names = Field(alias="with", min_length=1, description="The features to combine this one with.")
        buckets: Buckets | None = Field(
            None, description="Hash each combination to this many ids. Without it, follow with `vocabulary`."
        )

    @property
    def others(self) -> Sequence[str]:
        return self.options.others

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        if self.options.buckets:
            return ids(first, FIRST_ID + self.options.buckets)
        return ColumnType("int64", first.length)

    def compute(self, operands: Operands) -> Tensor:
        others = operands.beside()
        missing = is_missing(operands.values)
        for other in others:
            missing |= is_missing(other)
        tokens = hashing.combine(hashing.hash_text("cross"), [operands.values, *others])
        tokens = tf.where(missing, missing_value(tf.int64), tokens)
        return hash_ids(tokens, self.options.buckets) if self.options.buckets else tokens
