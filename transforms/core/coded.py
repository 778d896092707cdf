"""A column as a few values, and each row's place among them. Work on its values is then done once for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.schemas.features import VARIABLE
from recprep.transforms.core import arrow
from recprep.transforms.core.memory import address, kernel, peek8, peek16, peek32, peek64, poke8, poke32, poke64
from recprep.transforms.core.views import copy_ranges, without_views

MOST_CODES = 1 << 16
"""A source's codes are uint16."""


@dataclass(frozen=True)
class Coded:
    """An absent value is a null among the `values`. They need not be distinct, nor all be used.

    >>> column = Coded(pa.array(["a", None]), np.array([0, 1, 0], np.uint16))
    >>> column.decoded().to_pylist(), column.counts().tolist()
    (['a', None, 'a'], [2, 1])
    """

    values: pa.Array
    codes: np.ndarray

    def __post_init__(self) -> None:
        assert self.codes.dtype in (np.uint16, np.int64), "kernels read the codes by address"

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def type(self) -> pa.DataType:
        return self.values.type

    @property
    def row_bytes(self) -> float:
        """About what a row takes once it is decoded."""
        return self.values.nbytes / max(len(self.values), 1)

    def take(self, rows: np.ndarray) -> "Coded":
        return Coded(self.values, self.codes.take(rows))

    def slice(self, start: int, count: int) -> "Coded":
        return Coded(self.values, self.codes[start : start + count])

    def decoded(self) -> pa.Array:
        if self.type.num_fields and len(self) == len(self.values) and (self.codes == np.arange(len(self))).all():
            return without_views(self.values)
        if not (pa.types.is_floating(self.type) or self.type in (pa.int64(), pa.bool_())):
            return without_views(arrow.take(self.values, self.codes))
        return arrow.from_numbers(self.spread(arrow.numbers(self.values)), self.nulls())

    def nulls(self) -> np.ndarray | None:
        return self.spread(arrow.nulls(self.values)) if self.values.null_count else None

    def counts(self) -> np.ndarray:
        """How many rows have each of the values."""
        if self.codes.dtype != np.uint16:
            return np.bincount(self.codes, minlength=len(self.values))
        counts = np.zeros((2, len(self.values)), np.int64)
        codes = np.ascontiguousarray(self.codes)
        _count(address(codes), len(codes), counts)
        return counts[0] + counts[1]

    def spread(self, of_values: np.ndarray) -> np.ndarray:
        """From a number for each of the values to one for each row."""
        if of_values.itemsize == 2:
            return of_values.take(self.codes)
        given, codes, found = *map(np.ascontiguousarray, (of_values, self.codes)), np.empty(len(self), of_values.dtype)
        _spread(address(given), given.itemsize, address(codes), codes.dtype == np.uint16, len(codes), address(found))
        return found


@dataclass(frozen=True)
class CodedLists:
    """A column of lists of any length, whose entries are coded. None of those is absent.

    >>> lists = CodedLists(Coded(pa.array(["a", "b"]), np.array([0, 1, 0])), np.array([0, 2, 3]))
    >>> lists.take(np.array([1])).decoded().to_pylist()
    [['a']]
    """

    entries: Coded
    splits: np.ndarray
    """Where each row's entries start, from 0, and then their end."""
    absent: np.ndarray | None = None
    """True for the rows that have no list. They have no entries."""

    def __len__(self) -> int:
        return len(self.splits) - 1

    def take(self, rows: np.ndarray) -> "CodedLists":
        starts = self.splits.take(rows).astype(np.int64, copy=False)
        splits = np.append(0, (self.splits.take(rows + 1) - starts).cumsum())
        entries = Coded(self.entries.values, copy_ranges(self.entries.codes, starts, splits))
        return CodedLists(entries, splits, None if self.absent is None else self.absent[rows])

    def slice(self, start: int, count: int) -> "CodedLists":
        splits, absent = self.splits[start : start + count + 1], self.absent
        entries = self.entries.slice(splits[0], splits[-1] - splits[0])
        return CodedLists(entries, splits - splits[0], None if absent is None else absent[start : start + count])

    def decoded(self) -> pa.Array:
        return arrow.from_values(self.entries.decoded(), VARIABLE, self.splits, self.nulls())

    def nulls(self) -> np.ndarray | None:
        return self.absent if self.absent is not None and self.absent.any() else None

    @property
    def row_bytes(self) -> float:
        return self.entries.row_bytes * len(self.entries) / max(len(self), 1)


AnyColumn = Any
"""An Arrow array, or one of `CODED`."""
CODED = Coded, CodedLists


def decoded(column: AnyColumn) -> pa.Array:
    return column.decoded() if isinstance(column, CODED) else column


def has_nulls(column: AnyColumn) -> bool:
    """For a coded one, that it may have some."""
    if isinstance(column, CodedLists):
        return column.nulls() is not None
    return bool((column.values if isinstance(column, Coded) else column).null_count)


def absent_rows(columns: Mapping[str, AnyColumn]) -> dict[str, np.ndarray]:
    """`arrow.absent_rows`, where some of the columns may be coded."""
    coded = {name: column.nulls() for name, column in columns.items() if isinstance(column, CODED)}
    found = arrow.absent_rows({name: column for name, column in columns.items() if name not in coded})
    return found | {name: rows for name, rows in coded.items() if rows is not None}


@kernel
def _code(codes: int, are_short: bool, row: int) -> int:
    return peek16(codes + 2 * row) if are_short else peek64(codes + 8 * row)


@kernel
def _count(codes: int, rows: int, counts: np.ndarray) -> None:
    """Even and odd rows are counted apart, so that a common value's count does not wait for itself."""
    for row in range(rows):
        counts[np.uint64(row & 1), np.uint64(peek16(codes + 2 * row))] += 1


@kernel
def _spread(given: int, width: int, codes: int, are_short: bool, rows: int, found: int) -> None:
    if width == 8:
        for row in range(rows):
            poke64(found + 8 * row, peek64(given + 8 * _code(codes, are_short, row)))
    elif width == 4:
        for row in range(rows):
            poke32(found + 4 * row, peek32(given + 4 * _code(codes, are_short, row)))
    else:
        for row in range(rows):
            poke8(found + row, peek8(given + _code(codes, are_short, row)))
