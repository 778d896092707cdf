"""The columns that sorts by key make: aggregates, and the lists of sessions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recprep.schemas.times import duration_text
from recprep.transforms.core.column import Column, Literals, derive
from recprep.transforms.core.sources import Source
from recprep.transforms.core.types import ColumnType
from recprep.transforms.keyed.measures import IN_FULL, Measure

COPYING = ("last", "min", "max")


@dataclass(frozen=True)
class Aggregate(Source):
    """What a row makes of the events of its key. A copied field is the `last` of them.

    Its inputs are the row's keys, the events' keys, both times if the events have one, and the measure's `of` and
    `where` if it has them.
    """

    name = "join"
    is_joined = True

    lookup: str
    """The key in the config of its join or label."""
    measure: Measure
    key_count: int
    is_timed: bool
    of_own_log: bool
    span: tuple[tuple[str, Any], ...]
    """What the config says of the events that a row sees: a `window`, a `delay`, `ties`, or a label's `within`."""
    chosen: tuple[tuple[str, Literals, Column], ...] = ()
    """The conditions by which a table's filter chooses its events, as a `where` does, each with what it tests."""
    group_keys: tuple[Column, ...] = ()
    """If a row is answered as of the start of its group, that group's key."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        kind = ColumnType.of(self.field)
        return replace(kind, dtype="float64") if self.measure.precise else kind

    def keys(self, column: Column) -> Sequence[tuple[Column, Column]]:
        count = self.key_count
        return list(zip(column.inputs[:count], column.inputs[count : 2 * count], strict=True))

    def times(self, column: Column) -> Sequence[Column]:
        """The row's and the events', if they have one."""
        return column.inputs[2 * self.key_count :][:2] if self.is_timed else ()

    def subtracted(self, column: Column) -> Sequence[Column]:
        return self.times(column) if self.measure.op == "seconds_since" else ()

    def taken(self, column: Column) -> Column | None:
        return column.inputs[-2 if self.measure.where else -1] if self.measure.of else None

    def tested(self, column: Column) -> Column | None:
        return column.inputs[-1] if self.measure.where else None

    def twin(self, column: Column, prefix: str, taken: Column | None, precise: bool = False) -> Column:
        """The same aggregate of a twin of what it takes. Both have names that start with `prefix`."""
        was, name = self.taken(column), prefix + self.measure.name
        of = self.measure.of if taken == was else prefix + str(self.measure.of)
        measure = replace(self.measure, name=name, of=of, precise=precise)
        inputs = list(column.inputs)
        if taken:
            inputs[-2 if self.measure.where else -1] = taken
        return derive(replace(self, field=replace(self.field, name=name), measure=measure), *inputs, name=column.name)

    def in_full(self, column: Column) -> Column:
        taken = self.taken(column)
        return self.twin(column, IN_FULL, taken and taken.in_full, precise=True)

    @property
    def copies(self) -> bool:
        return self.measure.op in COPYING

    @property
    def adds_up(self) -> bool:
        return self.measure.op in ("sum", "mean")

    @property
    def fact(self) -> Hashable:
        return self.measure.op, self.measure.side, self.measure.reach, self.measure.where

    @property
    def horizon(self) -> int | None:
        return self.measure.reach.stop

    @property
    def sees_own_log(self) -> bool:
        return self.of_own_log

    def definition(self) -> Mapping[str, Any]:
        measure = self.measure
        span = {key: duration_text(value) if isinstance(value, int) else value for key, value in self.span if value}
        chosen = {f"filter on {condition}": values for condition, values, _ in self.chosen}
        prior = list(measure.prior) if measure.prior[1] else None
        length = measure.length or measure.entries or None
        span |= {"as of": "the start of the row's group"} if self.group_keys else {}
        return {"op": measure.op, "keys": self.key_count, "length": length, "prior": prior, **span, **chosen}

    def defining_inputs(self, column: Column) -> Sequence[Column]:
        return [*column.inputs, *(tested for _, _, tested in self.chosen), *self.group_keys]


@dataclass(frozen=True)
class SessionValues(Source):
    """A field's values in all the rows of a session, or in its last. Its other inputs are the time and the keys."""

    name = "session"
    merges_rows = True

    gap: int
    max_length: int

    def taken(self, column: Column) -> Column | None:
        return column.inputs[0]

    @property
    def copies(self) -> bool:
        return True

    def definition(self) -> Mapping[str, Any]:
        return {"gap": duration_text(self.gap), "max_length": self.max_length}
