"""The keys by which the reader finds a row's item and user in the sampling tables."""

from collections.abc import Sequence
from dataclasses import dataclass

from recprep.schemas.features import Feature
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Operation
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType

KEY = Feature("int64", scalar=True)


@dataclass(frozen=True)
class KeepKey(Operation):
    """Keeps the key of an id as it was logged, whatever the feature steps make of it. Serving lacks it.

    The hash cannot be run backwards, so a field that is only hashed or dropped stays hidden. Each of the mixes could be
    undone alone, but not once the value that went in is added to what came out.

    >>> from recprep.transforms.core.on_arrow import evaluate
    >>> evaluate(KeepKey(), [[7], [7], [-1]]).count(7)
    0
    """

    name = "sampler_key"
    only_hashes = True
    stacks = False

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType(KEY.dtype, scalar=True)

    def compute(self, operands: Operands) -> Stack:
        xp = operands.xp
        prints = hashing.fingerprint(xp, operands.first.fingerprints())
        return Stack(hashing.mix(xp, hashing.mix(xp, prints)) + prints)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"keep {names} for the negative sampler"
