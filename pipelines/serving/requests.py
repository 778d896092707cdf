"""The features as programs of a request's values, for the SavedModel and for the transformer."""

from collections.abc import Mapping
from dataclasses import replace

from recprep.schemas.features import Field, Scalar
from recprep.transforms.core.absent import with_rules
from recprep.transforms.core.ancestry import substitute
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given, field_of, source_of
from recprep.transforms.features.requests import FromInteger, NullValues, UnlessNoEvent
from recprep.transforms.plan import Plan


def placeholders(field: Field) -> tuple[Scalar, ...]:
    """The `null_values` that a request can carry although they are no values of the field.

    >>> placeholders(Field("paid", "bool", null_values=("NA", "-1")))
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


def request_program(plan: Plan, columns: Mapping[str, Column], from_signature: bool) -> Program:
    """The program of some features, for the values that a request has.

    A signature has an int64 for a bool, and a time in its unit. Otherwise they come as a source gives them.
    """
    requested = {source: _from_request(source, from_signature) for source in plan.serving.sources.values()}
    return Program(substitute(columns, requested), plan.features.fit)


def _from_request(source: Column, from_signature: bool) -> Column:
    field, operation = field_of(source), source_of(source)
    is_integer = from_signature and bool(field.clock or field.dtype == "bool")
    column = given = Given.column(field.name, replace(source.type, dtype="int64") if is_integer else source.type)
    if is_integer:
        column = derive(NullValues(placeholders(field)), column) if placeholders(field) else column
        column = derive(FromInteger(field.dtype, field.clock.unit if field.clock else None), column)
    if field.nulls or field.only_finite:
        column = derive(NullValues(field.nulls, field.only_finite), column)
    if operation and operation.is_read:
        return column
    # A job's joined values have been through their field's rules before the join. A request's come as they were logged.
    column = with_rules(column, field)
    return derive(UnlessNoEvent(), column, given) if field.keeps_absent and field.default is not None else column
