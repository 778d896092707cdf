"""What a step is, and the batch of tensors that it works on."""

import abc
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature
from recprep.schemas.names import suggest
from recprep.transforms.core import hashing
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.lazy import Tensor, tf

Specs = Mapping[str, Feature]
Options = TypeVar("Options", bound=Hashable)

# The columns that steer the job. A NUL keeps them apart from users' names.
FILE, ORDINAL, SPLIT, ORDER, FILTERED, SAMPLED_OUT = (
    f"\0{name}" for name in ("file", "ordinal", "split", "order", "filtered", "sampled_out")
)


@dataclass(frozen=True)
class Stack:
    """Features of one dtype and length as one `[features, rows, length]` tensor, so that each op serves them all.

    A ragged feature stands alone, as `[1, entries, 1]` with its `splits`.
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
            tensors = [tf.bitcast(hashing.fingerprint(tensor), tf.uint64) for tensor in tensors]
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
    """Tensors by name while steps are traced. Until `FillAbsent`, an absent value is `MISSING` and a bool an int64."""

    columns: dict[str, Tensor]
    serving: bool = False
    faults: list[tuple[Fault, Stack, Tensor]] = field(default_factory=list)
    _unstacked: dict[tuple[int, ...], tuple[Stack, list[Tensor]]] = field(default_factory=dict)

    def stack(self, names: Sequence[str]) -> Stack:
        """The named columns, without a copy if they are just what an earlier step unstacked."""
        tensors = [self.columns[name] for name in names]
        earlier = self._unstacked.get(tuple(map(id, tensors)))
        return earlier[0] if earlier else Stack.of(tensors)

    def unstack(self, names: Sequence[str], stack: Stack) -> None:
        tensors = stack.unstack()
        self._unstacked[tuple(map(id, tensors))] = stack, tensors
        self.columns.update(zip(names, tensors, strict=True))

    def restacked(self, columns: Mapping[str, Tensor]) -> Iterator[tuple[list[str], Stack]]:
        """The groups of several `columns` that were unstacked together, each with its stack."""
        names = {id(tensor): name for name, tensor in columns.items()}
        for ids, (stack, _) in self._unstacked.items():
            if len(ids) > 1 and all(each in names for each in ids):
                yield [names[each] for each in ids], stack

    def reject(self, fault: Fault, stack: Stack, where: Tensor) -> None:
        """Marks as bad each row in which `where`, shaped like the stack's values, is true."""
        self.faults.append((fault, stack, where))


class Step(abc.ABC):
    """One piece of a job's arithmetic: TensorFlow ops on a batch."""

    only_hashes: ClassVar[bool] = False
    """Whether it would do as well with the fingerprints of what it reads."""

    @property
    @abc.abstractmethod
    def reads(self) -> Sequence[str]:
        """The columns that `apply` uses."""

    @abc.abstractmethod
    def writes(self, specs: Specs) -> Specs:
        """The columns that `apply` adds or replaces, given those before it."""

    @abc.abstractmethod
    def apply(self, batch: Batch) -> None: ...

    def only(self, wanted: Collection[str]) -> Self:
        """This step without the work for columns that are not `wanted`, where it can be left out."""
        return self

    def fitted(self, fit: Fit) -> Self:
        """This step with the statistics that it needs."""
        return self

    def resources(self) -> list[Any]:
        """The tables and models that `apply` uses, for a SavedModel to track."""
        return []

    def __str__(self) -> str:
        """Its line in the printed plan; empty for a step that only keeps the books."""
        return ""


@dataclass(frozen=True)
class FieldStep(Step):
    """A step that reads one column."""

    field: str

    @property
    def reads(self) -> Sequence[str]:
        return [self.field]


@dataclass(frozen=True)
class ElementwiseStep(Step):
    """A step that replaces each value of some features, all of one dtype and length, by a function of it."""

    names: tuple[str, ...]

    @property
    def reads(self) -> Sequence[str]:
        return self.names

    def writes(self, specs: Specs) -> Specs:
        return {name: specs[name] for name in self.names}

    def apply(self, batch: Batch) -> None:
        stack = batch.stack(self.names)
        batch.unstack(self.names, stack.holding(self.compute(stack, batch)))

    def only(self, wanted: Collection[str]) -> Self:
        return replace(self, names=tuple(name for name in self.names if name in wanted))

    @abc.abstractmethod
    def compute(self, stack: Stack, batch: Batch) -> Tensor: ...


def stackable(options: Mapping[str, Options], specs: Specs) -> Iterator[tuple[tuple[str, ...], Options]]:
    """Groups the features that have the same options and can share a `Stack`."""
    groups: dict[tuple[Options, Any], list[str]] = defaultdict(list)
    for name, option in options.items():
        groups[option, name if specs[name].ragged else specs[name]].append(name)
    return ((tuple(names), option) for (option, _), names in groups.items())


def leak_marker(name: str) -> str:
    """Stands in the specs of the feature steps for a field that they must not see."""
    return f"\0leak/{name}"


def require(key: str, name: str, specs: Specs, *dtypes: str, single: bool = False) -> Feature:
    """The column that the config names at `key`, which must have one of `dtypes` and, if `single`, one value a row."""
    if name not in specs and leak_marker(name) in specs:
        raise ConfigError(f"{key}: {name!r} gives the outcome away, so it cannot be a feature or go into one")
    if name not in specs:
        known = (other for other in specs if not other.startswith("\0"))
        raise ConfigError(f"{key}: {name!r} is not among the columns that this step can use.{suggest(name, known)}")
    spec = specs[name]
    if dtypes and spec.dtype not in dtypes:
        raise ConfigError(f"{key}: {name!r} is {spec.dtype}, but must be {' or '.join(dtypes)}")
    if single and spec.length != 1:
        raise ConfigError(f"{key}: {name!r} is {spec}, but must have one value a row")
    return spec


def listed(names: Sequence[str]) -> str:
    """
    >>> listed("ab"), listed("abcdef")
    ('a, b', 'a, b, ..., f (6 in all)')
    """
    return ", ".join(names) if len(names) <= 4 else f"{names[0]}, {names[1]}, ..., {names[-1]} ({len(names):,} in all)"
