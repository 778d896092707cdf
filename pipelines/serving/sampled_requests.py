"""Rows that the job read, as a client would send them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from recprep.pipelines.serving.requests import request_program
from recprep.schemas.features import Feature, Field, Scalar
from recprep.schemas.times import LAST_SECOND, NEVER, PER_SECOND
from recprep.transforms.core import arrow
from recprep.transforms.core.ancestry import needs
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.keyed.kept import without_values
from recprep.transforms.plan import Plan

Columns = Mapping[str, pa.Array]


def as_logged(plan: Plan, read: Columns) -> Columns:
    """Whole, and with the absent values of each field spelt in turn in every way that the field takes for missing."""
    specs, fields = {**plan.features.inputs, **plan.serving.specs}, plan.serving.fields
    rows = {name: _at_full_length(read[name], spec) for name, spec in specs.items()}
    for name, field in fields.items():
        if field.keeps_absent:  # An absent value then stands for no event, and not for one that was logged so.
            continue
        if field.ignore is not None and plan.serving.sources[name].inputs:
            # A joined value that equals the ignored one is a default, which took the place of an absent value.
            rows[name] = without_values(rows[name], [field.ignore])
        rows[name] = _spelt(rows[name], field)
    return rows


def _spelt(column: pa.Array, field: Field) -> pa.Array:
    spellings: list[Scalar | None] = [*field.nulls, *([np.nan, np.inf] if field.only_finite else []), None]
    values, splits = arrow.flat_values(column)
    if len(spellings) == 1 or not values.null_count:
        return column
    picks, gaps = np.arange(len(values)), np.flatnonzero(arrow.nulls(values))
    picks[gaps] = len(values) + np.arange(len(gaps)) % len(spellings)
    spelt = pa.concat_arrays([values, pa.array(spellings, values.type)]).take(picks)
    return arrow.from_values(spelt, field.length, splits, arrow.nulls(column))


def _at_full_length(column: pa.Array, spec: Feature) -> pa.Array:
    """Fills up a field that was read cut short with absent entries, which serving must not look at."""
    if column.type == arrow.arrow_type(spec.dtype, spec.length):
        return column
    if not column.type.num_fields and spec.length == 1:  # It was read in full, for a condition.
        return column.cast(arrow.arrow_type(spec.dtype, 1))
    values, _ = arrow.flat_values(column)
    values = values.cast(arrow.arrow_type(spec.dtype, 1))
    used, places = len(values) // len(column), np.arange(spec.length)
    indices = np.add.outer(np.arange(len(column)) * used, places).reshape(-1)
    values = values.take(pa.array(indices, mask=np.tile(places >= used, len(column))))
    return arrow.from_values(values, spec.length, absent=column.is_null())


def for_transformer(plan: Plan, rows: Columns) -> Columns:
    """With times as timestamps."""
    sent = {name: rows[name] for name in plan.serving.sources}
    for name, field in plan.serving.fields.items():
        if field.clock:
            values, splits = arrow.flat_values(rows[name])
            times = values.cast(pa.timestamp("ms", "UTC"))
            sent[name] = arrow.from_values(times, field.length, splits, arrow.nulls(rows[name]))
    return sent


def for_signature(plan: Plan, rows: Columns, features: Columns) -> tuple[Columns, Columns]:
    """With times in their units; and the features that the rows must then get.

    Those are the job's own `features`, but for those made of a time with a fraction of its unit, which a signature
    cannot carry, in the rows that have one.
    """
    sent, inexact = dict(rows), {}
    for name, field in plan.serving.fields.items():
        if clock := field.clock:
            values, splits = arrow.flat_values(rows[name])
            times, ticks = values.fill_null(0).to_numpy(), PER_SECOND[clock.unit]
            beyond = np.abs(times) > min(LAST_SECOND, NEVER // ticks) * 1000
            numbers = np.where(beyond, NEVER, times // 1000 if ticks == 1 else times * (ticks // 1000))
            if len(places := np.flatnonzero(beyond | ((ticks == 1) & (times % 1000 != 0)))):
                inexact[name] = (
                    places // field.length if splits is None else np.searchsorted(splits, places, "right") - 1
                )
            flat = pa.array(numbers, mask=np.asarray(values.is_null()))
            sent[name] = arrow.from_values(flat, field.length, splits, rows[name].is_null())
    expected = {**features, **_of_whole_units(plan, sent, features, inexact)} if inexact else features
    return {name: sent[name] for name in plan.serving.sources}, expected


def _of_whole_units(plan: Plan, sent: Columns, features: Columns, inexact: Mapping[str, np.ndarray]) -> Columns:
    """The features that are made of a field with `inexact` rows, computed again for those."""
    program = request_program(plan, plan.features.columns, from_signature=True)
    given = {name: sent[name].cast(arrow.arrow_type(each.dtype, each.length)) for name, each in program.inputs.items()}
    outputs, expected = Computed(program, given, serving=True).columns(), {}
    for name, column in plan.features.columns.items():
        if changed := [inexact[field] for field in needs(column) & inexact.keys()]:
            count = len(features[name])
            picks = np.arange(count)
            picks[np.concatenate(changed)] += count
            expected[name] = pa.concat_arrays([features[name], outputs[name]]).take(picks)
    return expected
