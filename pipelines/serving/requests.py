"""Between a request's values and those that a source gives the job: times have a unit, and NaN may be missing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recprep.schemas.features import MISSING, Field, Scalar
from recprep.schemas.names import listed
from recprep.schemas.times import LAST_SECOND, NEVER, PER_SECOND, Unit
from recprep.transforms.core import arrow
from recprep.transforms.core.absent import Replacing, is_missing, missing_value, with_rules
from recprep.transforms.core.ancestry import needs, substitute
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given, field_of, source_of
from recprep.transforms.core.step import Operands
from recprep.transforms.core.traced import TracedProgram
from recprep.transforms.keyed.kept import without_values
from recprep.transforms.plan import Plan

Columns = Mapping[str, pa.Array]


def _is_marker(values: Tensor) -> Tensor:
    """A client that holds numbers as doubles can send the marker of an int64 only rounded."""
    if values.dtype == tf.int64:
        return tf.equal(tf.cast(values, tf.float64), float(MISSING["int64"]))
    return is_missing(values)


@dataclass(frozen=True)
class ReadRequest(Replacing):
    """Does to a request's values what a source does to a file's."""

    name = "request"

    unit: Unit | None
    only_finite: bool
    nulls: tuple[Scalar, ...]
    placeholders: tuple[Scalar, ...]
    """Missing too, and found before a time's unit is applied."""

    def compute(self, operands: Operands) -> Tensor:
        values = operands.values
        if values.dtype == tf.int64:
            values = tf.where(_is_marker(values), missing_value(tf.int64), values)
        values = _without(values, self.placeholders)
        values = self._milliseconds(values, self.unit, listed(operands.first.names)) if self.unit else values
        if self.only_finite:
            values = tf.where(tf.math.is_finite(values), values, missing_value(values.dtype))
        return _without(values, self.nulls)

    def _milliseconds(self, numbers: Tensor, unit: Unit, names: str) -> Tensor:
        ticks, kept = PER_SECOND[unit], is_missing(numbers) | tf.equal(numbers, NEVER)
        in_unit = tf.reduce_all(kept | (numbers // ticks <= LAST_SECOND))
        tf.debugging.Assert(in_unit, [f"{names}: a time lies after the year 9999; its unit is {unit}"])
        return tf.where(kept, numbers, numbers * 1000 if ticks == 1 else numbers // (ticks // 1000))


@dataclass(frozen=True)
class UnlessNoEvent(Replacing):
    """A joined value that a request, the second input, leaves out is that of a row which saw no event."""

    name = "no_event"

    def compute(self, operands: Operands) -> Tensor:
        is_left_out = tf.reduce_all(_is_marker(operands.others[0].values), 2, keepdims=True)
        return tf.where(is_left_out, missing_value(operands.values.dtype), operands.values)


def _without(values: Tensor, nulls: tuple[Scalar, ...]) -> Tensor:
    for null in nulls:
        values = tf.where(tf.equal(values, tf.constant(null, values.dtype)), missing_value(values.dtype), values)
    return values


def _placeholders(field: Field) -> tuple[Scalar, ...]:
    """The `null_values` that a request can carry although they are no values of the field.

    >>> _placeholders(Field("paid", "bool", null_values=("NA", "-1")))
    (-1,)
    """
    if not field.clock and field.dtype != "bool":
        return ()
    found = []
    for number in replace(field, dtype="int64", clock=None).nulls:
        try:
            field.parse(str(number))
        except ValueError:
            found.append(number)
    return tuple(found)


def reading(plan: Plan, columns: Mapping[str, Column]) -> Program:
    """The program of some features, for the values that a request has."""
    requested = {source: _from_request(source) for source in plan.serving.sources.values()}
    return Program(substitute(columns, requested), plan.features.fit)


def _from_request(source: Column) -> Column:
    field, operation = field_of(source), source_of(source)
    column = given = Given.column(field.name, source.type)
    rules = field.clock.unit if field.clock else None, field.only_finite, field.nulls, _placeholders(field)
    if any(rules) or field.dtype in ("int64", "bool"):
        column = derive(ReadRequest(*rules), given)
    if operation and operation.is_read:
        return column
    # A job's joined values have been through their field's rules before the join. A request's come as they were logged.
    column = with_rules(column, field)
    return derive(UnlessNoEvent(), column, given) if field.keeps_absent and field.default is not None else column


def as_requested(plan: Plan, rows: Columns, features: Columns) -> tuple[Columns, Columns]:
    """Rows that the job read as a client would send them, and the features that it must get.

    Those are the job's own `features`, but for those made of a time with a fraction of its unit, which a request
    cannot carry, in the rows that have one.
    """
    sent, inexact, fields = dict(rows), {}, plan.serving.fields
    for name, column in rows.items():
        field = fields.get(name)
        if field and field.ignore is not None and plan.serving.sources[name].inputs:
            # A joined value that equals the ignored one is a default, which took the place of an absent value.
            column = sent[name] = column if field.keeps_absent else without_values(column, [field.ignore])
        if field and (clock := field.clock):
            values, splits = arrow.flat_values(column)
            times, ticks = values.fill_null(0).to_numpy(), PER_SECOND[clock.unit]
            beyond = np.abs(times) > min(LAST_SECOND, NEVER // ticks) * 1000
            numbers = np.where(beyond, NEVER, times // 1000 if ticks == 1 else times * (ticks // 1000))
            if len(places := np.flatnonzero(beyond | ((ticks == 1) & (times % 1000 != 0)))):
                inexact[name] = (
                    places // field.length if splits is None else np.searchsorted(splits, places, "right") - 1
                )
            flat = pa.array(numbers, mask=np.asarray(values.is_null()))
            sent[name] = arrow.from_values(flat, field.length, splits, column.is_null())
    if not inexact:
        return sent, features
    (outputs, _), expected = TracedProgram(reading(plan, plan.features.columns))(sent), dict(features)
    for name, column in plan.features.columns.items():
        if changed := [inexact[field] for field in needs(column) & inexact.keys()]:
            count = len(features[name])
            picks = np.arange(count)
            picks[np.concatenate(changed)] += count
            expected[name] = pa.concat_arrays([features[name], arrow.to_column(outputs[name])]).take(picks)
    return sent, expected
