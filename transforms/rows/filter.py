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
from recprep.transforms.core.absent import is_missing
from recprep.transforms.core.column import Column, Literals, Operation, derive
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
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


def is_among(values: Tensor, wanted: Sequence[Scalar]) -> Tensor:
    """By binary search, for strings among their fingerprints."""
    if len(wanted) == 1:
        return tf.equal(values, tf.constant(wanted[0], values.dtype))
    key = hashing.fingerprint if values.dtype == tf.string else tf.identity
    with tf.init_scope():
        given = tf.constant(wanted, values.dtype)
        keys, firsts = np.unique(key(given).numpy(), return_index=True)
        ordered = given.numpy()[firsts]
    flat = tf.reshape(values, [-1])
    places = tf.searchsorted(keys[:-1], key(flat)) if len(keys) > 1 else [0]
    return tf.reshape(tf.equal(flat, tf.gather(ordered, places)), tf.shape(values))


@dataclass(frozen=True)
class Meets(Operation):
    """Whether a value meets a condition. An absent value or NaN meets only `!=`, `not in` and `absent`."""

    name = "condition"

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

    def compute(self, operands: Operands) -> Tensor:
        values = operands.values
        absent = is_missing(values) | tf.math.is_nan(values) if values.dtype.is_floating else is_missing(values)
        if self.op in ("absent", "present"):
            return absent if self.op == "absent" else ~absent
        if values.dtype.is_integer and any(isinstance(value, float) for value in self.values):
            values = tf.cast(values, tf.float64)
        if self.op in ORDERINGS:
            met = ~absent & ORDERINGS[self.op](values, tf.constant(self.values[0], values.dtype))
        else:
            among = ~absent & is_among(values, self.values)
            met = ~among if self.op in EXCLUSIONS else among
        # A filtered row's faults do not count, so a row with a time in another unit must stay.
        return met | require_milliseconds(operands, operands.first, dated=True) if self.dated else met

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

    def compute(self, operands: Operands) -> Tensor:
        met = operands.values
        for other in operands.others:
            met &= other.values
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
