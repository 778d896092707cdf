"""Deciding each row's split, as an index into the plan's split names."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from recprep.schemas.config import Splits
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Scalar
from recprep.schemas.names import listed
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.sources import Given, field_like
from recprep.transforms.core.stack import Stack, either, marker
from recprep.transforms.core.step import SPLIT, Operands
from recprep.transforms.core.times import require_milliseconds, require_time
from recprep.transforms.core.types import FLAG, INTEGER, ColumnType
from recprep.transforms.rows.events import RANK
from recprep.transforms.rows.filter import literal, needs_milliseconds
from recprep.transforms.rows.identity import Identity


def _bounds_reached(xp: Maths, values: Array, bounds: Sequence[Scalar]) -> Array:
    reached = xp.astype(xp.nowhere(values), "int64")
    for bound in bounds:
        reached = reached + xp.astype(values >= bound, "int64")
    return reached


class Splitting(Operation):
    stacks = False

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return INTEGER


@dataclass(frozen=True)
class KeyHash(Splitting):
    """A hash of the key of a split. It is absent for a row that lacks the whole key."""

    name = "key_hash"
    only_hashes = True

    seed: int

    def compute(self, operands: Operands) -> Stack:
        keys = (operands.first, *operands.others)
        lacking = [key.spelt_out(key.lacks_key()) for key in keys]
        prints = [key.fingerprints(where) for key, where in zip(keys, lacking, strict=True)]
        hashes = hashing.combine(operands.xp, hashing.hash_text(self.seed, "split"), prints)
        return Stack(hashes, operands.xp.unless_empty(functools.reduce(operator.and_, lacking)))


@dataclass(frozen=True)
class SplitByHash(Splitting):
    """Rows with equal hashes land in the same split, in this job and in any later one with the same seed.

    A second input decides for the rows whose first is absent, which would otherwise all land in one split.
    """

    name = "split"

    fractions: tuple[tuple[str, float], ...]

    def compute(self, operands: Operands) -> Stack:
        xp, (hashes, absent, _) = operands.xp, operands.first.stack
        if absent is not None and operands.others:
            hashes = xp.where(absent, operands.others[0].values, hashes)
        else:
            hashes = xp.replace(hashes, absent, marker("int64"))
        shares = [share for _, share in self.fractions]
        return Stack(_bounds_reached(xp, hashing.uniform(xp, hashes), list(accumulate(shares[:-1]))))

    def definition(self) -> Mapping[str, Any]:
        return {"fractions": [list(each) for each in self.fractions]}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"split {' : '.join(str(share) for _, share in self.fractions)} by a hash of {names}"


@dataclass(frozen=True)
class SplitByTime(Splitting):
    """A row belongs to the first split whose cut-off is later than its time."""

    name = "split_by_time"

    cutoffs: tuple[Scalar, ...]
    as_written: tuple[str, ...]

    def compute(self, operands: Operands) -> Stack:
        times, detail = operands.first, "the time that decides the row's split is absent"
        operands.reject_marked(times, times.absent, "absent split time", detail)
        return Stack(operands.xp.replace(_bounds_reached(operands.xp, times.values, self.cutoffs), times.absent, 0))

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"split where {names} reaches {', '.join(self.as_written)}"


@dataclass(frozen=True)
class HasSplit(Operation):
    """Whether a row's split, which goes by the time in the second input, is one of the first `count`."""

    name = "has_split"

    count: int
    dated: bool

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Stack:
        met = operands.values < self.count
        # A filtered row's faults do not count, so a row with a time in another unit must stay.
        return Stack(either(met, require_milliseconds(operands, operands.others[0], dated=True)) if self.dated else met)


@dataclass(frozen=True)
class SplitByRank(Splitting):
    """Its input counts a key's later rows, and is absent for the rows that stay in the first split, `train`."""

    name = "split_by_rank"

    by: tuple[str, ...]
    test: int
    valid: int

    def compute(self, operands: Operands) -> Stack:
        is_test_after_valid = (operands.values < self.test) & bool(self.valid)
        held_out = 1 + operands.xp.astype(is_test_after_valid, "int64")
        return Stack(operands.xp.replace(held_out, operands.first.absent, 0))

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"split off the last {self.test} row(s) of each {listed(self.by)} as test, and {self.valid} as valid"


@dataclass(frozen=True)
class RowSplits:
    split: Column = Given.column(SPLIT, INTEGER)  # noqa: RUF009
    """By default the split of the row's file."""
    has_split: Column | None = None
    """False for the rows past the last split, which are filtered."""
    of_key: Column | None = None
    """The split of each key, where one decides it. Later datasets must agree on this."""

    def with_split(self, split: Column) -> "RowSplits":
        """The same, where a `split` overrules the rows' own."""
        has_split = self.has_split and derive(self.has_split.operation, split, *self.has_split.inputs[1:])
        return RowSplits(split, has_split, self.of_key)


def split_rows(
    splits: Splits | None,
    seed: int,
    identity: Identity | None,
    columns: Mapping[str, Column],
    keys: Mapping[str, Column],
) -> RowSplits:
    """`keys` has the same fields as `columns`, in the form in which they are keys."""
    if splits and splits.fractions:
        by_hash = SplitByHash(tuple(splits.fractions.items()))
        of_row = [identity.hash("split")] if identity else []
        if not splits.key:
            return RowSplits(derive(by_hash, *of_row))
        key = Identity.of_fields("splits.key", splits.key, seed, keys)
        of_key = derive(KeyHash(seed), *key.columns, name=str(key))
        return RowSplits(derive(by_hash, of_key, *of_row), of_key=derive(by_hash, of_key))
    if splits and (held := splits.leave_last):
        return RowSplits(derive(SplitByRank(tuple(held.by), held.test, held.valid), Given.column(RANK, INTEGER)))
    if splits and splits.until and splits.time:
        return _by_time(splits.until, require_time("splits.time", splits.time, columns))
    return RowSplits()


def _by_time(until: Mapping[str, str | None], time: Column) -> RowSplits:
    field, written = field_like(time), {name: text for name, text in until.items() if text}
    cutoffs = [literal(f"splits.until.{name}", text, field) for name, text in written.items()]
    if not all(list(until.values())[:-1]) or any(low >= high for low, high in pairwise(map(int, cutoffs))):
        raise ConfigError("splits.until: the cut-offs must ascend, and only the last may be null")
    split = derive(SplitByTime(tuple(cutoffs), tuple(written.values())), time)
    dated = any(needs_milliseconds(text, field) for text in written.values())
    return RowSplits(split, derive(HasSplit(len(until), dated), split, time))
