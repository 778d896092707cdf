"""The base classes of the operations of a chain."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from recprep.schemas.model import Section
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack, either
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import NUMBERS, ColumnType

Buckets = Annotated[int, Field(gt=0, le=2**62)]

_LARGEST = float(np.finfo(np.float32).max)


class NoOptions(Section):
    pass


@dataclass(frozen=True)
class Link(Operation):
    """An operation that a chain can name. An absent value stays absent unless it gives it a value or an id."""

    options: Any

    summary: ClassVar[str]
    """Its line in the config reference."""
    Options: ClassVar[type[Section]] = NoOptions
    accepts: ClassVar[tuple[str, ...]] = NUMBERS
    """The dtypes that the feature may have before it."""
    accepts_others: ClassVar[tuple[str, ...]] = NUMBERS
    """The dtypes that its `others` may have."""
    finishes: ClassVar[bool] = False
    """Whether it has more to do at the end of the chain, in `finish`."""

    @property
    def others(self) -> Sequence[str]:
        """The further features that its options name, each with one value a row. They are its later inputs."""
        return ()

    @property
    def included_table(self) -> str | None:
        """The table whose keys its statistic takes, beside the feature's own values."""
        return None

    @property
    def lender(self) -> str | None:
        """The feature whose fit it uses, in place of one of its own."""
        return None

    @property
    def adds(self) -> str | None:
        """A further feature that `finish` makes. Chains that name the same one are finished together."""
        return None

    def entry(self, feature: str, position: int) -> str | None:
        """The name of its statistics in the fit. Datasets record it."""
        return f"{feature}:{position}" if self.statistic else None

    def attach(self, feature: str, position: int, first: Column, *others: Column) -> Column:
        """The feature's column after this link, which stands at `position` of its chain."""
        if first.type.dtype not in self.accepts:
            raise ValueError(f"the feature is {first.type.dtype} here, but must be {' or '.join(self.accepts)}")
        for name, other in zip(self.others, others, strict=True):
            if other.type.dtype not in self.accepts_others or other.type.length != 1:
                wanted = " or ".join(self.accepts_others)
                raise ValueError(f"{name!r} is {other.type}, but must be one {wanted} value a row")
        return derive(self, first, *others, name=feature, entry=self.entry(feature, position))

    def borrow(self, feature: str, first: Column, lent: Sequence[Column]) -> tuple[Column, Column]:
        """The feature's column after this link, and the one of the lender's columns, `lent`, whose fit it uses."""
        raise NotImplementedError

    def finish(self, columns: Mapping[str, Column], starts: Mapping[str, Column]) -> "Finished":
        """Called after all chains, with the last and the first column of each feature that it finishes."""
        raise NotImplementedError

    def unfilled(self, column: Column) -> Sequence[Column]:
        """What it makes of the id for a missing value may be an ordinary value."""
        first = column.inputs[0]
        return [column, *first.unfilled] if first.type.is_id and not self.keeps_values else [column]

    def stated(self) -> dict[str, Any]:
        """The options that differ from their defaults, so that a later release may add more."""
        return dict(self.options.model_dump(mode="json", by_alias=True, exclude_defaults=True))

    def saved(self) -> Mapping[str, Any]:
        return {"options": self.stated()}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{**saved, "options": cls.Options.parse(saved["options"])})

    def definition(self) -> Mapping[str, Any]:
        """The names of `others` are left out, since its inputs say what those are."""
        names = (list(self.others), *self.others) if self.others else ()
        return {key: value for key, value in self.stated().items() if value not in names}

    def describe(self, names: str, others: Sequence[str]) -> str:
        options = ", ".join(f"{key} {value}" for key, value in self.stated().items())
        return f"{self.name} ({options}): {names}" if options else f"{self.name}: {names}"


@dataclass(frozen=True)
class Finished:
    """What a link does to its features at the end of their chains."""

    columns: Mapping[str, Column]
    """Features that it replaces or adds."""
    checks: Mapping[str, Column] = field(default_factory=dict)
    """For some of them, a column that must be computed too, since it finds bad rows."""


class Arithmetic(Link):
    """An operation from numbers to float32.

    It is computed in float64 and rounded once. Functions of float32 differ in the last bit between libraries, and
    between their vector and scalar code, which would make a feature depend on its row's place in the batch.
    """

    @abc.abstractmethod
    def formula(self, numbers: Array, operands: Operands) -> Array:
        """`numbers` is float64. A result that is NaN counts as missing, and an infinite one is the largest float32."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType("float32", first.length)

    def compute(self, operands: Operands) -> Array | Stack:
        xp, first = operands.xp, operands.first
        results = self.formula(
            xp.astype(xp.flushed(first.values) if first.is_float else first.values, "float64"), operands
        )
        rounded = xp.flushed(xp.minimum(xp.maximum(xp.astype(results, "float32"), -_LARGEST), _LARGEST))
        return operands.result(rounded, either(first.lacks_value(), xp.unless_empty(xp.isnan(results))))


def ids(first: ColumnType, cardinality: int | None) -> ColumnType:
    """The type of an id for each value of `first`."""
    return ColumnType("int64", first.length, cardinality=cardinality, is_id=True)
