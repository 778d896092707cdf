"""What an operation is given when it runs: stacks of tensors, and a way to call rows bad."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from recprep.schemas.features import Feature
from recprep.transforms.core import hashing
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.types import ColumnType

Specs = Mapping[str, Feature]

# The columns that steer the job. A NUL keeps them apart from users' names.
FILE, ORDINAL, SPLIT, ORDER, FILTERED, UNLABELLED, SAMPLED_OUT = (
    f"\0{name}" for name in ("file", "ordinal", "split", "order", "filtered", "unlabelled", "sampled_out")
)


@dataclass(frozen=True)
class Stack:
    """Columns of one dtype and length as one `[columns, rows, length]` tensor, so that each op serves them all.

    A ragged column stands alone, as `[1, entries, 1]` with its `splits`.
    """

    values: Tensor
    splits: Tensor | None = None
    scalar: bool = False

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> Self:
        if isinstance(tensors[0], tf.RaggedTensor):
            (ragged,) = tensors
            return cls(tf.reshape(ragged.values, [1, -1, 1]), ragged.row_splits)
        if any(tensor.dtype == tf.uint64 for tensor in tensors):
            # Some strings came in as their fingerprints, so the step needs only those of the others too.
            tensors = list(map(hashing.as_fingerprints, tensors))
        values = tf.stack(tensors)
        return cls(tf.expand_dims(values, 2), scalar=True) if values.shape.rank == 2 else cls(values)

    def holding(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def unstack(self) -> list[Tensor]:
        if self.splits is not None:
            return [tf.RaggedTensor.from_row_splits(tf.reshape(self.values, [-1]), self.splits, validate=False)]
        return tf.unstack(tf.squeeze(self.values, 2) if self.scalar else self.values)


@dataclass(frozen=True)
class Fault:
    """A check that makes rows bad. `{}` in `detail` stands for the first offending value."""

    reason: str
    features: Sequence[str]
    detail: str
    fatal: bool = False
    """Whether it fails the job even with `ignore_data_errors`."""


@dataclass
class Batch:
    """The tensors of a running program. Until `FillAbsent`, an absent value is `MISSING`, and a bool an int64."""

    tensors: dict[Hashable, Tensor] = field(default_factory=dict)
    serving: bool = False
    fit: Fit = field(default_factory=Fit)
    faults: list[tuple[Fault, Stack, Tensor]] = field(default_factory=list)
    _unstacked: dict[tuple[int, ...], tuple[Stack, list[Tensor]]] = field(default_factory=dict)

    def stack(self, columns: Sequence[Hashable]) -> Stack:
        """Makes no copy if the columns are just what an earlier step unstacked."""
        tensors = [self.tensors[column] for column in columns]
        earlier = self._unstacked.get(tuple(map(id, tensors)))
        return earlier[0] if earlier else Stack.of(tensors)

    def unstack(self, columns: Sequence[Hashable], stack: Stack) -> None:
        tensors = stack.unstack()
        self._unstacked[tuple(map(id, tensors))] = stack, tensors
        self.tensors.update(zip(columns, tensors, strict=True))

    def restacked(self, outputs: Mapping[str, Tensor]) -> Iterator[tuple[list[str], Stack]]:
        """The groups of several `outputs` that were unstacked together, each with its stack."""
        names = {id(tensor): name for name, tensor in outputs.items()}
        for ids, (stack, _) in self._unstacked.items():
            if len(ids) > 1 and all(each in names for each in ids):
                yield [names[each] for each in ids], stack


@dataclass(frozen=True)
class Operand:
    """One input of an operation, for all the columns that a step computes."""

    stack: Stack
    type: ColumnType
    names: Sequence[str]
    """What messages call each column of the stack."""

    @property
    def values(self) -> Tensor:
        return self.stack.values


@dataclass(frozen=True)
class Operands:
    """All that `Operation.compute` is given.

    A step computes every column that has the same operation. Their first inputs are stacked, and they share the others.
    """

    first: Operand
    others: Sequence[Operand]
    entries: Sequence[str | None]
    """For each column of the stack, the name of its statistics in the fit."""
    batch: Batch

    @property
    def values(self) -> Tensor:
        """The first inputs, as `[columns, rows, length]`. A list's entries stand in place of the rows."""
        return self.first.values

    @property
    def statistics(self) -> list[Mapping[str, Any]]:
        """What was fitted for each column of the stack."""
        return [self.batch.fit.statistics[entry or ""] for entry in self.entries]

    def beside(self) -> list[Tensor]:
        """The other inputs, each with its row's value for every row or entry of `values`."""
        if self.first.stack.splits is None:
            return [other.values for other in self.others]
        rows = tf.ragged.row_splits_to_segment_ids(self.first.stack.splits)
        return [tf.gather(other.values, rows, axis=1) for other in self.others]

    def reject(self, operand: Operand, where: Tensor, reason: str, detail: str, fatal: bool = False) -> None:
        """Marks as bad each row in which `where`, shaped like the operand's values, is true."""
        self.batch.faults.append((Fault(reason, operand.names, detail, fatal), operand.stack, where))
