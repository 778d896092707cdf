"""`sequence`. A list is cut where the operation stands, but padded at the chain's end, out of sight of statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from recprep.schemas import operations
from recprep.schemas.features import Feature
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Batch, Fault, Specs, Stack, Step, listed
from recprep.transforms.features.operations.link import Link


class Cut(Link):
    def check(self, spec: Feature, others: Sequence[Feature]) -> None:
        if not spec.ragged:
            raise ValueError(f"the feature is {spec}, but must be a variable-length list (input_dim: -1)")

    def result(self, feature: str, spec: Feature) -> Feature:
        return spec

    def compute(self, stack: Stack, batch: Batch) -> Stack:
        (lists,), length = stack.unstack(), self.options.length
        return Stack.of([lists[:, :length] if self.options.keep == "first" else lists[:, -length:]])


@dataclass(frozen=True)
class Pad(Step):
    """Pads parallel lists with zeros to one length, and marks their real entries.

    >>> batch = Batch({"seen": tf.ragged.constant([[7, 8]])})
    >>> Pad(("seen",), ("seen",), operations.Sequence(length=3, pad="left", mask="real")).apply(batch)
    >>> batch.columns["seen"].numpy().tolist(), batch.columns["real"].numpy().tolist()
    ([[0, 7, 8]], [[0, 1, 1]])
    """

    names: tuple[str, ...]
    uncut: tuple[str, ...]
    """The columns that hold the lists before they were cut. They must be equally long."""
    options: operations.Sequence

    @property
    def reads(self) -> Sequence[str]:
        return [*self.names, *self.uncut]

    def writes(self, specs: Specs) -> Specs:
        length = specs[self.names[0]].length if self.options.pad == "none" else self.options.length
        mask = {self.options.mask: Feature("bool", length)} if self.options.mask else {}
        return {name: replace(specs[name], length=length) for name in self.names} | mask

    def apply(self, batch: Batch) -> None:
        if len(self.uncut) > 1:
            lengths = Stack.of([batch.columns[name].row_lengths() for name in self.uncut])
            detail = f"it has {{}} entries, unlike the parallel list {self.names[0]!r}"
            uneven = tf.not_equal(lengths.values, lengths.values[:1])
            batch.reject(Fault("uneven parallel lists", self.names, detail), lengths, uneven)
        if self.options.mask:
            batch.columns[self.options.mask] = self._pad(tf.ones_like(batch.columns[self.names[0]], tf.int64))
        for name in self.names:
            batch.columns[name] = self._pad(batch.columns[name])

    def _pad(self, lists: Tensor) -> Tensor:
        if self.options.pad == "none":
            return lists
        starts, ends = lists.row_splits[:-1, None], lists.row_splits[1:, None]
        places = tf.range(self.options.length, dtype=tf.int64)
        places += starts if self.options.pad == "right" else ends - self.options.length
        after_a_zero = tf.concat([tf.zeros([1], lists.dtype), lists.values], 0)
        padded = tf.gather(after_a_zero, tf.where((places >= starts) & (places < ends), places + 1, 0))
        return tf.ensure_shape(padded, [None, self.options.length])

    def __str__(self) -> str:
        return "" if self.options.pad == "none" else f"pad {listed(self.names)} on the {self.options.pad}"
