"""The operations that look a request's keys up in a table that the dataset stores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from recprep.transforms.core import hashing
from recprep.transforms.core.column import Operation
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import INTEGER, ColumnType

HASH, ROW = "hash", "row"
_START = hashing.hash_text("table")


def key_hashes(xp: Maths, keys: Sequence[Array]) -> Array:
    return xp.reshape(hashing.combine(xp, _START, keys), [-1])


class StoredTable:
    """`HASH` has the keys' hashes in ascending order, and `ROW` each one's row in the other columns.

    The last of each stands for all unknown keys, and its hash is the largest int64.
    """

    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """Each column is the parts of a `Stack`: as `ArrayFile`s to be saved or exported, or loaded for NumPy."""
        self.columns = columns
        self._held: dict[tuple[Maths, str], list[Callable[[], Array] | None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredTable, (self.columns,)

    def column(self, xp: Maths, name: str) -> Stack:
        if (xp, name) not in self._held:
            self._held[xp, name] = [None if part is None else xp.variable(part) for part in self.columns[name]]
        parts_now: list[Any] = [part and part() for part in self._held[xp, name]]
        return Stack(*parts_now)


@dataclass(frozen=True)
class FindRow(Operation):
    """Each key's row in the table."""

    name = "find_row"
    only_hashes = True
    stacks = False

    join: str
    table: StoredTable = field(repr=False)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return replace(INTEGER, length=first.length)

    def compute(self, operands: Operands) -> Stack:
        xp = operands.xp
        hashes, row_of = (xp.reshape(self.table.column(xp, name).values, [-1]) for name in (HASH, ROW))
        wanted = key_hashes(xp, [key.values for key in (operands.first, *operands.others)])
        places, unknown = xp.searchsorted(hashes, wanted), hashes.shape[0] - 1
        rows = xp.astype(xp.take(row_of, places), "int64")
        rows = xp.replace(rows, xp.take(hashes, places) != wanted, unknown)[None, :, None]
        return Stack(xp.replace(rows, operands.absent(), unknown), None, operands.first.stack.splits)


@dataclass(frozen=True)
class TakeRow(Operation):
    """The value that a column of the table has in each row. For a list of rows, their lists end to end."""

    name = "take_row"
    stacks = False

    join: str
    column: str
    kind: ColumnType
    table: StoredTable = field(repr=False)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return self.kind

    def compute(self, operands: Operands) -> Stack:
        xp, key_splits = operands.xp, operands.first.stack.splits
        found = self.table.column(xp, self.column).rows(xp, operands.values[0, :, 0])
        return found if key_splits is None else found._replace(splits=xp.take(found.splits, key_splits))
