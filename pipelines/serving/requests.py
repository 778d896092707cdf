"""Between a request's values and those that a source gives the job: times have a unit, and NaN may be missing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recprep.schemas.features import MISSING, Field, Scalar
from recprep.schemas.times import LAST_SECOND, NEVER, PER_SECOND, Unit
from recprep.transforms.core import arrow
from recprep.transforms.core.absent import is_missing, missing_value
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import Batch, ElementwiseStep, Stack, listed, stackable
from recprep.transforms.core.traced import TracedProgram
from recprep.transforms.plan import Plan
from recprep.transforms.plan.lineage import origins

Columns = Mapping[str, pa.Array]


@dataclass(frozen=True)
class ReadRequest(ElementwiseStep):
    """Does to a request's values what a source does to a file's."""

    unit: Unit | None
    only_finite: bool
    nulls: tuple[Scalar, ...]
    placeholders: tuple[Scalar, ...]
    """Missing too, and found before a time's unit is applied."""

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        values = stack.values
        if values.dtype == tf.int64:  # A client that holds numbers as doubles can send the marker only rounded.
            rounded = tf.equal(tf.cast(values, tf.float64), float(MISSING["int64"]))
            values = tf.where(rounded, missing_value(tf.int64), values)
        values = _without(values, self.placeholders)
        values = self._milliseconds(values, self.unit) if self.unit else values
        if self.only_finite:
            values = tf.where(tf.math.is_finite(values), values, missing_value(values.dtype))
        return _without(values, self.nulls)

    def _milliseconds(self, numbers: Tensor, unit: Unit) -> Tensor:
        ticks, kept = PER_SECOND[unit], is_missing(numbers) | tf.equal(numbers, NEVER)
        in_unit = tf.reduce_all(kept | (numbers // ticks <= LAST_SECOND))
        tf.debugging.Assert(in_unit, [f"{listed(self.names)}: a time lies after the year 9999; its unit is {unit}"])
        return tf.where(kept, numbers, numbers * 1000 if ticks == 1 else numbers // (ticks // 1000))


def _without(values: Tensor, nulls: tuple[Scalar, ...]) -> Tensor:
    for null in nulls:
        values = tf.where(tf.equal(values, tf.constant(null, values.dtype)), missing_value(values.dtype), values)
    return values


def _placeholders(field: Field) -> tuple[Scalar, ...]:
    """The `null_values` that a request can carry although they are no values of the field.

    >>> _placeholders(Field("paid", "bool", null_values=("NA", "-1")))
    (-1,)
    """
    found = []
    for number in replace(field, dtype="int64", clock=None).nulls if field.clock or field.dtype == "bool" else ():
        try:
            field.parse(str(number))
        except ValueError:
            found.append(number)
    return tuple(found)


def reading(plan: Plan, program: Program) -> Program:
    """The same program, for the values that a request has."""
    ways = {}
    for name, field in plan.serving.fields.items():
        way = field.clock.unit if field.clock else None, field.only_finite, field.nulls, _placeholders(field)
        if name in program.inputs and (any(way) or field.dtype in ("int64", "bool")):
            ways[name] = way
    steps = [ReadRequest(names, *way) for names, way in stackable(ways, program.inputs)]
    return replace(program, steps=[*steps, *program.steps])


def as_requested(plan: Plan, rows: Columns, features: Columns) -> tuple[Columns, Columns]:
    """Rows that the job read as a client would send them, and the features that it must get.

    Those are the job's own `features`, but for those made of a time with a fraction of its unit, which a request
    cannot carry, in the rows that have one.
    """
    sent, inexact = dict(rows), {}
    for name, column in rows.items():
        if (field := plan.serving.fields.get(name)) and (clock := field.clock):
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
    (outputs, _), expected = TracedProgram(reading(plan, plan.features))(sent), dict(features)
    for name, origin in origins(plan.features).items():
        if changed := [inexact[field] for field in origin.needs & inexact.keys()]:
            picks = np.arange(count := len(features[name]))
            picks[np.concatenate(changed)] += count
            expected[name] = pa.concat_arrays([features[name], arrow.to_column(outputs[name])]).take(picks)
    return sent, expected
