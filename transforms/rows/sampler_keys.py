"""The keys by which the reader finds a row's item and user in the sampling tables."""

from collections.abc import Sequence
from dataclasses import dataclass

from recprep.schemas.features import Feature
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Operation
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType

KEY = Feature("int64", scalar=True)


def keys_of(ids: Tensor) -> Tensor:
    """A hash that cannot be run backwards, so that a field that is only hashed or dropped stays hidden.

    Each of the mixes could be undone alone, but not once the value that went in is added to what came out.

    >>> keys_of(tf.constant([[7], [7], [-1]], tf.int64)).numpy().tolist().count(7)
    0
    """
    prints = tf.reshape(hashing.fingerprint(ids), [-1])
    return hashing.mix(hashing.mix(prints)) + prints


@dataclass(frozen=True)
class KeepKey(Operation):
    """Keeps the key of an id as it was logged, whatever the feature steps make of it. Serving lacks it."""

    name = "sampler_key"
    only_hashes = True
    stacks = False

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType(KEY.dtype, scalar=True)

    def compute(self, operands: Operands) -> Tensor:
        return keys_of(operands.values)[None, :, None]

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"keep {names} for the negative sampler"
