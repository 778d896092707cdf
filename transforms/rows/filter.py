"""Conditions, and the filter that is made of them."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recprep.schemas.conditions import Condition
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import TRUTHS, Field, Scalar
from recprep.schemas.names import listed
from recprep.schemas.times import RECENT_SECONDS, Clock
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, Literals, Operation, derive
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack, either, text_fingerprint
from recprep.transforms.core.step import Operand, Operands
from recprep.transforms.core.times import require_milliseconds
from recprep.transforms.core.types import FLAG, ColumnType

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
EXCLUSIONS = ("!=", "not in")


def _is_date(text: str, field: Field) -> bool:
    return field.dtype == "int64" and not field.clock and bool({"-", "/"} & set(text[1:]))


def literal(key: str, text: str, field: Field) -> Scalar:
    """A config value to compare a field with. For an int64 field, a date stands for its milliseconds (UTC by default).

    >>> literal("until", "1970-01-02", Field("day", "int64")), literal("until", "19700102", Field("day", "int64"))
    (86400000, 19700102)
    """
    try:
        if field.is_label and not field.clock and (text.lower() in TRUTHS or "." in text):
            return TRUTHS[text.lower()] if text.lower() in TRUTHS else float(text)
        return Clock().parse(text) if _is_date(text, field) else field.parse(text)
    except ValueError as error:
        hint = ", or a date, year first, such as 2024-01-31T12:00" if field.dtype == "int64" else ""
        problem = error if field.clock else f"{text!r} is not a value of the field's type, {field.dtype}{hint}"
        raise ConfigError(f"{key}: {problem}") from None


def needs_milliseconds(text: str, field: Field) -> bool:
    """Whether a plain integer field is compared with a date that lies beyond all seconds, days and 20240131s."""
    return _is_date(text, field) and abs(Clock().parse(text)) >= RECENT_SECONDS[1]


def comparable(operand: Operand, literals: Sequence[Scalar]) -> Array:
    """The operand's values in a dtype that can hold the literals. Strings are compared by their fingerprints."""
    if operand.type.dtype == "bytes":
        return hashing.fingerprint(operand.xp, operand.values)
    has_fractions = not operand.is_float and any(isinstance(each, float) for each in literals)
    return operand.xp.astype(operand.values, "float64") if has_fractions else operand.numbers


def is_among(operands: Operands, wanted: Sequence[Scalar]) -> Array:
    """Whether each of the first input's values is one of those wanted, by binary search."""
    xp, values = operands.xp, comparable(operands.first, wanted)

    def sort() -> np.ndarray:
        numbers = [text_fingerprint(each) if isinstance(each, bytes) else each for each in wanted]
        return np.unique(np.array(numbers, values.dtype.name))

    ascending = operands.once(sort)
    if len(ascending) == 1:
        return values == ascending[0]
    return values == xp.take(ascending, xp.count_reached(ascending[None, None, 1:], values))


@dataclass(frozen=True)
class Meets(Operation):
    """Whether a value meets a condition. An absent value or NaN meets only `!=`, `not in` and `absent`."""

    name = "condition"
    only_hashes = True

    op: str
    values: tuple[Scalar, ...]
    as_written: Literals
    dated: bool = False
    """Whether a plain integer is compared with a date."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    @property
    def thresholds(self) -> Sequence[Scalar]:
        return self.values

    @property
    def tested_values(self) -> Literals:
        return self.as_written

    @property
    def excludes(self) -> bool:
        return self.op in EXCLUSIONS

    def compute(self, operands: Operands) -> Stack:
        first = operands.first
        absent = either(first.absent, operands.xp.isnan(first.values) if first.is_float else None)
        if self.op in ("absent", "present"):
            return Stack(first.spelt_out(absent) if self.op == "absent" else ~first.spelt_out(absent))
        if self.op in ORDERINGS:
            holds = ORDERINGS[self.op](comparable(first, self.values), self.values[0])
        else:
            holds = is_among(operands, self.values)
        holds = holds if absent is None else holds & ~absent
        met = ~holds if self.op in EXCLUSIONS else holds
        # A filtered row's faults do not count, so a row with a time in another unit must stay.
        return Stack(either(met, require_milliseconds(operands, first, dated=True)) if self.dated else met)

    def definition(self) -> Mapping[str, Any]:
        op = {"==": "in", "!=": "not in"}.get(self.op, self.op)
        pairs = zip(self.as_written, self.values, strict=True)
        texts = (text if isinstance(value, bytes) else text.removesuffix(".0") for text, value in pairs)
        return {"op": op, "value": Literals(texts) or None}

    def describe(self, names: str, others: Sequence[str]) -> str:
        # What a filter excludes may be ids that must leave no trace.
        shown = f"{len(self.values):,} value(s)" if self.op in EXCLUSIONS else listed(list(map(repr, self.values)))
        return f"keep rows where {names} {self.op} {shown}".strip()


@dataclass(frozen=True)
class AllOf(Operation):
    """Whether all its inputs are true; or if `negated`, whether some are not."""

    name = "all"

    negated: bool = False

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Array:
        met = operands.values
        for other in operands.others:
            met = met & other.values
        return ~met if self.negated else met


def meets(key: str, condition: Condition, column: Column, field: Field) -> Column:
    """Whether each value of a column meets the condition at `key`, whose values are written as `field`'s are."""
    if column.type.length != 1:
        raise ConfigError(f"{key}: {condition.field!r} is {column.type}, but must have one value a row")
    is_number = column.type.dtype not in ("bytes", "bool") or field.is_label
    if condition.op in ORDERINGS and not is_number:
        raise ConfigError(
            f"{key}: {condition.field!r} is {column.type.dtype}, but {condition.op} needs a number or "
            "`input_type: TIME`"
        )
    values = tuple(literal(key, text, field) for text in condition.value)
    dated = any(needs_milliseconds(text, field) for text in condition.value)
    operation = Meets(condition.op, values, Literals(condition.value), dated)
    return derive(operation, column.in_full if values else column, name=condition.field)


def fails_any(tests: Sequence[Column]) -> Column:
    return derive(AllOf(negated=True), *tests)
