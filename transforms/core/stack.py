"""Columns while a program runs."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from recprep.schemas.features import MISSING, Scalar
from recprep.transforms.core import hashing
from recprep.transforms.core.maths import TEXT, Array, Maths
from recprep.transforms.core.maths.arrays import NumPyMaths

Marks = Array
"""Bools, or None where none is true."""


class Stack(NamedTuple):
    """Columns of one dtype and length as one `[columns, rows, length]` array, so that each operation serves them all.

    A column of lists stands alone, as `[1, entries, 1]`. Strings of which only hashes are needed may come as uint64s.
    """

    values: Array
    absent: Marks = None
    """Shaped like `values`. Where it is true, the value may be anything."""
    splits: Array = None
    """For lists: each row's first entry, and then the end."""

    def moved(self, move: Callable[[Array], Array], splits: Array | None = None) -> "Stack":
        """After a function that only picks or arranges values."""
        return Stack(move(self.values), None if self.absent is None else move(self.absent), splits)

    def rows(self, xp: Maths, rows: Array) -> "Stack":
        """The rows with these numbers."""
        if self.splits is None:
            return self.moved(lambda each: xp.take(each, rows, 1))
        starts = xp.take(self.splits, rows)
        return self.entries(xp, starts, xp.take(self.splits, rows + 1) - starts)

    def entries(self, xp: Maths, starts: Array, lengths: Array) -> "Stack":
        """New lists, each of which is a run of these lists' entries."""
        places = xp.ranges(starts, lengths)
        splits = xp.concatenate([np.zeros(1, np.int64), xp.cumsum(lengths)])
        return self.moved(lambda each: xp.take(each, places, 1), splits)

    def filled(self, xp: Maths, value: Scalar | None = None) -> Array:
        """The values with `value` in place of the absent ones; by default zero or empty bytes."""
        if self.absent is None:
            return self.values
        return xp.replace(self.values, self.absent, as_held(self.values, zero(self.values) if value is None else value))

    def among_present(self, marks: Array) -> Array:
        return marks if self.absent is None else marks & ~self.absent


def either(*marks: Marks) -> Marks:
    found = None
    for each in marks:
        if each is not None:
            found = each if found is None else found | each
    return found


def side_by_side(xp: Maths, stacks: Sequence[Stack]) -> Stack:
    values = [stack.values for stack in stacks]
    if any(each.dtype == np.uint64 for each in values):
        values = [hashing.as_fingerprints(xp, each) for each in values]
    if all(stack.absent is None for stack in stacks):
        return Stack(xp.concatenate(values))
    absent = [xp.nowhere(stack.values) if stack.absent is None else stack.absent for stack in stacks]
    return Stack(xp.concatenate(values), xp.concatenate(absent))


def zero(values: Array) -> Scalar:
    return b"" if values.dtype in (TEXT, np.uint64) else 0


def as_held(values: Array, value: Scalar) -> Scalar:
    """A value of a column as it would stand among `values`, which may be fingerprints."""
    return text_fingerprint(value) if isinstance(value, bytes) and values.dtype == np.uint64 else value


@functools.lru_cache(4096)
def text_fingerprint(text: bytes) -> int:
    return int(NumPyMaths.fingerprint(NumPyMaths.constant([text], TEXT))[0])


def equals(xp: Maths, values: Array, value: Scalar) -> Array:
    if values.dtype == np.bool_:
        return values if value else ~values
    if values.dtype == np.float32 and not value:
        values = xp.flushed(values)
    return values == as_held(values, value)


def marker(dtype: str) -> Scalar:
    """What stands for an absent value where there are no nulls. A bool is then an int64."""
    return MISSING[{"bool": "int64", "float64": "float32"}.get(dtype, dtype)]


def is_marker(xp: Maths, values: Array, dtype: str) -> Array:
    """A client that holds numbers as doubles can send the marker of an int64 only rounded, so that counts too."""
    if dtype == "int64":
        return xp.astype(values, "float64") == float(marker(dtype))
    return equals(xp, values, marker(dtype))
