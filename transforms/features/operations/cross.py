"""`cross`."""

from collections.abc import Sequence

from pydantic import Field

from recprep.schemas.model import Names, Section
from recprep.transforms.core import hashing
from recprep.transforms.core.fit import FIRST_ID
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.hash import hash_ids
from recprep.transforms.features.operations.link import Buckets, Link, ids

_START = hashing.hash_text("cross")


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

    def compute(self, operands: Operands) -> Stack:
        parts = [operands.values, *(other.values for other in operands.beside())]
        tokens = operands.result(hashing.combine(operands.xp, _START, parts), operands.absent())
        return hash_ids(operands.xp, tokens, self.options.buckets) if self.options.buckets else tokens
