"""The row filter."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recprep.schemas.conditions import Condition
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, Field, Scalar
from recprep.schemas.times import RECENT_SECONDS, Clock
from recprep.transforms.core import hashing
from recprep.transforms.core.absent import fill, is_missing
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import FILTERED, Batch, ElementwiseStep, FieldStep, Specs, Stack, listed, require
from recprep.transforms.rows.times import require_milliseconds

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EXCLUSIONS = ("!=", "not in")


def _is_date(text: str, field: Field) -> bool:
    return field.dtype == "int64" and not field.clock and bool({"-", "/"} & set(text[1:]))


def literal(key: str, text: str, field: Field) -> Scalar:
    """A config value to compare a field with. For an int64 field, a date stands for its milliseconds (UTC by default).

    >>> literal("until", "1970-01-02", Field("day", "int64")), literal("until", "19700102", Field("day", "int64"))
    (86400000, 19700102)
    """
    try:
        return Clock().parse(text) if _is_date(text, field) else field.parse(text)
    except ValueError as error:
        hint = ", or a date, year first, such as 2024-01-31T12:00" * (field.dtype == "int64")
        problem = error if field.clock else f"{text!r} is not a value of the field's type, {field.dtype}{hint}"
        raise ConfigError(f"{key}: {problem}") from None


def needs_milliseconds(text: str, field: Field) -> bool:
    """Whether a plain integer field is compared with a date that lies beyond all seconds, days and 20240131s."""
    return _is_date(text, field) and abs(Clock().parse(text)) >= RECENT_SECONDS[1]


def as_compared(
    stored: Mapping[str, Field], named: Mapping[str, Field], conditions: Sequence[Condition], key: str
) -> dict[str, Field]:
    """The `stored` fields, with each float that a condition compares marked to be read in full."""
    marked = dict(stored)
    for number, condition in enumerate(conditions):
        if (field := named.get(condition.field)) and field.dtype == "float32" and condition.value:
            values: list[Any] = [literal(f"{key}.{number}", text, field) for text in condition.value]
            values += [] if field.ignore is None else [field.ignore]
            marked[field.name] = replace(marked[field.name], compared=(*marked[field.name].compared, *values))
    return marked


def drop_rows(batch: Batch, rows: Tensor, dated_field: str | None) -> None:
    """Counts the rows where `rows`, `[rows, 1]`, is true as filtered. `dated_field` was compared with a date."""
    if dated_field:  # A filtered row's faults do not count, so one in another unit must stay.
        rows &= require_milliseconds(batch, [dated_field], dated=True)
    batch.columns[FILTERED] = batch.columns[FILTERED] | rows if FILTERED in batch.columns else rows


def _is_among(column: Tensor, values: Sequence[Scalar]) -> Tensor:
    """By binary search, for strings among their fingerprints."""
    if len(values) == 1:
        return tf.equal(column, tf.constant(values, column.dtype))
    key = hashing.fingerprint if column.dtype == tf.string else tf.identity
    with tf.init_scope():
        given = tf.constant(values, column.dtype)
        keys, firsts = np.unique(key(given).numpy(), return_index=True)
        ordered = given.numpy()[firsts]
    places = tf.searchsorted(keys[:-1], tf.reshape(key(column), [-1])) if len(keys) > 1 else [0]
    return tf.equal(column, tf.gather(ordered, places)[:, None])


@dataclass(frozen=True)
class FilterRows(FieldStep):
    """Keeps the rows that meet a condition.

    An absent value or NaN is compared as its `default`. With none, it meets only `!=` and `not in`.
    """

    op: str
    values: tuple[Scalar, ...]
    dated: bool = False
    default: Scalar | None = None

    def writes(self, specs: Specs) -> Specs:
        return {FILTERED: Feature("bool")}

    def apply(self, batch: Batch) -> None:
        column = batch.columns[self.field]
        if self.values and self.default is not None:
            column = fill(column, self.default)
        absent = is_missing(column) | tf.math.is_nan(column) if column.dtype.is_floating else is_missing(column)
        if self.op in ("absent", "present"):
            met = absent if self.op == "absent" else ~absent
        elif self.op in ORDERINGS:
            met = ~absent & ORDERINGS[self.op](column, tf.constant(self.values, column.dtype))
        else:
            among = ~absent & _is_among(column, self.values)
            met = ~among if self.op in _EXCLUSIONS else among
        drop_rows(batch, ~met, self.field if self.dated else None)

    def __str__(self) -> str:
        # What a filter excludes may be ids that must leave no trace.
        shown = f"{len(self.values):,} value(s)" if self.op in _EXCLUSIONS else listed(list(map(repr, self.values)))
        return f"keep rows where {self.field} {self.op} {shown}".strip()


@dataclass(frozen=True)
class ToFloat32(ElementwiseStep):
    """Rounds floats that were read in full, once the conditions have seen them."""

    def writes(self, specs: Specs) -> Specs:
        return {name: replace(specs[name], dtype="float32") for name in self.names}

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        return tf.cast(stack.values, tf.float32)


def filter_rows(
    conditions: Sequence[Condition],
    specs: Specs,
    fields: Mapping[str, Field] | None = None,
    key: str = "preprocess.filter",
) -> list[FilterRows]:
    """`fields` gives the columns' defaults, which must not have been filled in yet, and says which are times."""
    steps = []
    for number, condition in enumerate(conditions):
        place, name = f"{key}.{number}", condition.field
        dtype: Any = require(place, name, specs, single=True).dtype
        if condition.op in ORDERINGS and dtype in ("bytes", "bool"):
            raise ConfigError(f"{place}: {name!r} is {dtype}, but {condition.op} needs a number or `input_type: TIME`")
        field = (fields or {}).get(name, Field(name, dtype))
        values = tuple(literal(place, text, field) for text in condition.value)
        dated = any(needs_milliseconds(text, field) for text in condition.value)
        steps.append(FilterRows(name, condition.op, values, dated, field.default))
    return steps
