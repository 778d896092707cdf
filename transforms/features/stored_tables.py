"""The operations that look a request's keys up in a table that the dataset stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from recprep.transforms.core import hashing
from recprep.transforms.core.column import Operation
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.on_arrow import to_stack
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import INTEGER, ColumnType

HASH = "hash"
_START = hashing.hash_text("table")


def key_hashes(xp: Maths, keys: Sequence[Array]) -> Array:
    return xp.reshape(hashing.combine(xp, _START, keys), [-1])


class StoredTable:
    """Its rows ascend by their keys' `HASH`. The last is that of all unknown keys, and has the largest int64 there."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows
        self._held: dict[tuple[Maths, str], list[Callable[[], Array] | None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredTable, (self.rows,)

    def column(self, xp: Maths, name: str) -> Stack:
        if (xp, name) not in self._held:
            parts = to_stack(self.rows[name])
            self._held[xp, name] = [None if part is None else xp.variable(part) for part in parts]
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
        xp, hashes = operands.xp, self.table.column(operands.xp, HASH).values
        hashes = xp.reshape(hashes, [-1])
        wanted = key_hashes(xp, [key.values for key in (operands.first, *operands.others)])
        places, unknown = xp.searchsorted(hashes, wanted), len(self.table.rows) - 1
        rows = xp.replace(places, xp.take(hashes, places) != wanted, unknown)[None, :, None]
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
