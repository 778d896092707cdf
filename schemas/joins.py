"""The config of further tables, and of what rows take from them."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from recprep.schemas.conditions import By, Conditions, Renamed, Span
from recprep.schemas.inputs import MAX_LENGTH, Table
from recprep.schemas.model import ByName, Name, Names, Section
from recprep.schemas.times import Duration

EVENT_TIMES = -(2**42), 2**44 - 2**42 - 2
"""The first and last millisecond that a join can sort: 44 bits, from the year 1830 to 2388."""


class Prior(Section):
    mean: float = Field(description="The mean where there are no events.")
    count: PositiveFloat = Field(description="How many events it weighs as much as.")


class Aggregate(Section):
    op: Literal["count", "sum", "mean", "min", "max", "last", "seconds_since"] = Field(
        description="What to make of the events that the row sees."
    )
    of: Name | None = Field(None, description="The events' field or task. `count` then counts its values.")
    window: Span | None = Field(None, description="How far back to look; by default as far as the join does.")
    where: Conditions = Field([], description="Only the events that meet these conditions, and the join's.")
    length: int | None = Field(None, gt=0, le=MAX_LENGTH, description="`last`: a list of up to so many, oldest first.")
    prior: Prior | None = Field(None, description="`mean`: pulls the mean of few events towards a known one.")

    @model_validator(mode="after")
    def _fits_the_op(self) -> Self:
        if self.op != "count" and (self.op == "seconds_since") != (self.of is None):
            raise ValueError(f"{self.op} takes no `of`" if self.of else f"{self.op} needs `of`, the field to take")
        for key, op in (("length", "last"), ("prior", "mean")):
            if getattr(self, key) and self.op != op:
                raise ValueError(f"`{key}` goes with `op: {op}`")
        return self


class Join(Section):
    table: Name | None = Field(None, description="One of `tables`; by default the input's own earlier rows.")
    by: By = Field(description="The key: a field, a list, or a map from the rows' names to the table's.")
    fields: Renamed = Field({}, description="What to copy from the latest match: a list, or new name to the table's.")
    aggregates: ByName[Aggregate] = Field({}, description="New field to how it sums up the earlier events.")
    window: Span | None = Field(None, description="How far back to look; by default to the first event.")
    where: Conditions = Field([], description="Only the events that meet these conditions.")
    delay: Duration | None = Field(None, description="Answer as if the row had come this much earlier.")
    refresh: Span | None = Field(
        None,
        description="Answer as of the last multiple of this, such as midnight, as a store that is loaded so often.",
    )
    length: int | None = Field(
        None, gt=0, le=MAX_LENGTH, description="With a list in `by`: the entries that each key takes of a list field."
    )
    ties: Literal["hidden", "ordered"] = Field(
        "hidden", description="`ordered` lets a row see the rows before it in the input that share its instant."
    )

    @model_validator(mode="after")
    def _makes_something(self) -> Self:
        if not self.fields and not self.aggregates:
            raise ValueError("give `fields`, `aggregates` or both")
        if both := self.fields.keys() & self.aggregates.keys():
            raise ValueError(f"{min(both)!r} is in both `fields` and `aggregates`")
        if self.ties == "ordered" and (self.table or self.delay or list(self.by) != list(self.by.values())):
            raise ValueError("`ties: ordered` is for a key's own rows: no `table`, no `delay`, and no map in `by`")
        if self.ties == "ordered" and self.refresh:
            raise ValueError("`ties: ordered` does not go with `refresh`, under which a row sees none of its instant")
        return self

    def makes_any(self, names: list[str]) -> bool:
        return not {*self.fields, *self.aggregates}.isdisjoint(names)


class Unique(Section):
    by: Names = Field(min_length=1, description="The fields that are equal in the repeats of a row.")
    keep: Literal["first", "last"] = Field("first", description="Which of them stays.")
    order: Name | None = Field(None, description="The field that says which is first; by default the time.")


class JoinedTable(Section):
    inline = "input"

    input: Table
    time: Name | None = Field(None, description="The field that says when a row happened. Without it, keys are unique.")
    unique: Unique | None = Field(None, description="Drop repeated rows, before the filter and the joins.")
    filter: Conditions = Field([], description="Keep only the rows that meet every condition.")
    keep_state: bool = Field(True, description="False for a table with a `time` that each daily run reads whole.")
    joins: list[Join] = Field([], description="What the table's own rows take from other tables.")
