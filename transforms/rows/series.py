"""What a job tells the row steps of a row: whether it was resumed, and which of its labels are known."""

from collections.abc import Sequence
from dataclasses import dataclass

from recprep.transforms.core.column import Column, Literals, Operation, derive
from recprep.transforms.core.sources import Given
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import FLAG, INTEGER, ColumnType
from recprep.transforms.rows.filter import Meets, fails_any

IS_OWN, KEPT_SPLIT = "\0own", "\0kept split"
"""False for a resumed row, and the split that it had on its own day, if any."""


def covered_column(label: str) -> str:
    """Whether the table of the label with this key in the config covers a row's window."""
    return f"\0covered/{label}"


def known_column(task: str) -> str:
    """With `pending: task`: whether a row waits for the task no longer."""
    return f"\0known/{task}"


def open_column(task: str) -> str:
    """Whether no earlier run has written the row for the task."""
    return f"\0open/{task}"


def due_column(task: str) -> str:
    """Whether the task has weight in the row as this run writes it."""
    return f"\0due/{task}"


def given_flag(name: str) -> Column:
    return Given.column(name, FLAG)


def unless_resumed(test: Column) -> Column:
    """A condition that a resumed row meets in any case, since it met that of its own day."""
    return fails_any([fails_any([test]), given_flag(IS_OWN)])


@dataclass(frozen=True)
class KeptOr(Operation):
    """Its second input where that has a value, and else its first."""

    name = "kept_or"

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return first

    def compute(self, operands: Operands) -> Stack:
        (kept,) = operands.others
        return Stack(operands.xp.where(kept.spelt_out(kept.absent), operands.values, kept.values))


def kept_split(split: Column) -> Column:
    return derive(KeptOr(), split, Given.column(KEPT_SPLIT, INTEGER))


def kept_or_has_split(has_split: Column) -> Column:
    is_kept = derive(Meets("present", (), Literals()), Given.column(KEPT_SPLIT, INTEGER))
    return fails_any([fails_any([has_split]), fails_any([is_kept])])


@dataclass(frozen=True)
class ZeroUnless(Operation):
    """A label or a weight, which is 0 where its second input is false."""

    name = "zero_unless"
    by_position = reversible = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return first

    def compute(self, operands: Operands) -> Stack:
        (condition,) = operands.beside()
        return Stack(operands.xp.where(condition.values, operands.values, operands.values.dtype.type(0)))

    def parents(self, column: Column) -> Sequence[Column]:
        return column.inputs[:1]

    def definition(self) -> None:
        return None
