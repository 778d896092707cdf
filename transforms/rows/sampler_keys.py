"""The keys by which the reader finds a row's item and user in the sampling tables."""

from dataclasses import dataclass

from recprep.schemas.features import Feature
from recprep.transforms.core import hashing
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Batch, FieldStep, Specs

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
class KeepKey(FieldStep):
    """Keeps the key of an id as it was logged, whatever the feature steps make of it. Serving lacks it."""

    only_hashes = True

    column: str

    def writes(self, specs: Specs) -> Specs:
        return {self.column: KEY}

    def apply(self, batch: Batch) -> None:
        batch.columns[self.column] = keys_of(batch.columns[self.field])

    def __str__(self) -> str:
        return f"keep {self.field} for the negative sampler"
