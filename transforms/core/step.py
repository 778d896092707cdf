"""What an operation is given when it runs: stacks of columns, and a way to call rows bad."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recprep.schemas.features import Feature
from recprep.transforms.core import hashing
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import Marks, Stack, as_held, either, equals, marker
from recprep.transforms.core.types import ColumnType

T = TypeVar("T")

Specs = Mapping[str, Feature]

# The columns that steer the job. A NUL keeps them apart from users' names.
FILE, ORDINAL, SPLIT, ORDER, FILTERED, UNLABELLED, SAMPLED_OUT = (
    f"\0{name}" for name in ("file", "ordinal", "split", "order", "filtered", "unlabelled", "sampled_out")
)


class Operand(NamedTuple):
    """One input of an operation, for all the columns that a step computes."""

    stack: Stack
    type: ColumnType
    names: Sequence[str]
    """What messages call each column of the stack."""
    xp: Maths

    @property
    def values(self) -> Array:
        return self.stack.values

    @property
    def absent(self) -> Marks:
        return self.stack.absent

    @property
    def numbers(self) -> Array:
        """The values, with bools as int64."""
        return self.xp.astype(self.values, "int64") if self.type.dtype == "bool" else self.values

    @property
    def is_float(self) -> bool:
        return "float" in self.type.dtype

    def lacks_value(self) -> Marks:
        """True where a value is absent or not finite."""
        if not self.is_float:
            return self.absent
        return either(self.absent, self.xp.unless_empty(~self.xp.isfinite(self.values)))

    def lacks_key(self) -> Marks:
        """True where a value is absent or an empty text, since a CSV file cannot tell the two apart."""
        return either(self.absent, equals(self.xp, self.values, b"")) if self.type.dtype == "bytes" else self.absent

    def fingerprints(self, lacking: Marks = None) -> Array:
        """As uint64s. All values that are absent or `lacking` have one, which is that of the dtype's marker."""
        prints, lacking = hashing.as_fingerprints(self.xp, self.values), either(self.absent, lacking)
        if lacking is None:
            return prints
        stand_in = marker(self.type.dtype)
        if isinstance(stand_in, bytes):
            return self.xp.replace(prints, lacking, as_held(prints, stand_in))
        of_marker = hashing.as_fingerprints(self.xp, self.xp.constant([stand_in], np.int64))
        return self.xp.where(lacking, of_marker, prints)

    def spelt_out(self, marks: Marks) -> Array:
        """Marks on the values as an array, also where there are none."""
        return self.xp.nowhere(self.values) if marks is None else marks


class Fault(NamedTuple):
    """A check that makes some rows bad."""

    operand: Operand
    where: Array
    reason: str
    detail: str
    """`{}` stands for the first offending value."""
    fatal: bool = False
    """Whether it fails the job even with `ignore_data_errors`."""


class Running(NamedTuple):
    """What the steps of a running program share."""

    xp: Maths
    fit: Fit
    serving: bool
    faults: list[Fault]


@dataclass(slots=True)
class Operands:
    """All that `Operation.compute` is given.

    A step computes every column that has the same operation. Their first inputs are stacked, and they share the others.
    """

    xp: Maths
    first: Operand
    others: Sequence[Operand]
    entries: Sequence[str | None]
    """For each column of the stack, the name of its statistics in the fit."""
    run: Running
    _kept: list[Any]

    @property
    def values(self) -> Array:
        """The first inputs, as `[columns, rows, length]`. A list's entries stand in place of the rows."""
        return self.first.stack.values

    @property
    def statistics(self) -> list[Mapping[str, Any]]:
        """What was fitted for each column of the stack."""
        return [self.run.fit.statistics[entry or ""] for entry in self.entries]

    def once(self, make: Callable[[], T]) -> T:
        """One object that the step needs for every batch. Its arrays must be NumPy's, which both backends take."""
        if not self._kept:
            self._kept.append(make())
        return self._kept[0]

    def beside(self) -> list[Operand]:
        """The other inputs, each with its row's value for every row or entry of `values`."""
        xp, splits = self.xp, self.first.stack.splits
        if splits is None or not self.others:
            return list(self.others)
        rows = xp.repeat(xp.arange(xp.size(splits) - 1), splits[1:] - splits[:-1])
        return [other._replace(stack=other.stack.rows(xp, rows)) for other in self.others]

    def absent(self) -> Marks:
        """True for each of `values` that is absent, or whose row lacks one of the other inputs."""
        if all(other.absent is None for other in self.others):
            return self.first.absent
        return either(self.first.spelt_out(self.first.absent), *(other.absent for other in self.beside()))

    def result(self, values: Array, absent: Marks = None) -> Stack:
        """A result with a row or an entry for each of the first input's, which is absent only where this says."""
        return Stack(values, absent, self.first.stack.splits)

    def reject(self, operand: Operand, where: Array, reason: str, detail: str, fatal: bool = False) -> None:
        """Marks as bad each row in which `where` is true for one of the operand's values that is not absent."""
        if self.xp.unless_empty(where) is not None:
            self.run.faults.append(Fault(operand, operand.stack.among_present(where), reason, detail, fatal))

    def reject_marked(self, operand: Operand, where: Marks, reason: str, detail: str) -> None:
        """The same for any of its values, absent or not. The `detail` cannot show one."""
        if where is not None:
            self.reject(operand._replace(stack=Stack(where, None, operand.stack.splits)), where, reason, detail)
