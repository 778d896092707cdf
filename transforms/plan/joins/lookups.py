"""One join or label of a config, checked: the measures that it asks for, and the fields that they make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from recprep.schemas.conditions import Condition
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import VARIABLE, Field
from recprep.schemas.joins import Aggregate, Join
from recprep.schemas.steps import EventLabel
from recprep.schemas.times import duration_text
from recprep.transforms.core import hashing
from recprep.transforms.core.step import require
from recprep.transforms.keyed.measures import OWN, Measure, Reach
from recprep.transforms.plan.fields import specs_of
from recprep.transforms.rows.events import label_value

Where = Sequence[tuple[str, Sequence[Condition]]]
"""Lists of conditions, each with its key in the config."""


class Outcome(NamedTuple):
    """A label, or a field that gives one away."""

    is_task: bool
    within: int = 0
    """It is known this long after its row."""
    logged: bool = True
    """Whether the config does not say when it is known."""


@dataclass(frozen=True)
class Party:
    """The input or a table, as far as a join needs to know it."""

    table: str | None
    time: str | None
    fields: Mapping[str, Field]
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"the table {self.table!r}" if self.table else "the input"

    def column(self, key: str, name: str, *dtypes: str, single: bool = True) -> Field:
        """The field as events carry it. A task's value is a float."""
        tasks = {task: Field(label_value(task), "float32") for task, each in self.outcomes.items() if each.is_task}
        known = {each: replace(found, name=each) for each, found in self.fields.items()} | tasks
        require(f"{key}, in {self}", name, specs_of(known), *dtypes, single=single)
        return known[name]


@dataclass
class Lookup:
    key: str
    """Its place in the config."""
    table: str | None
    """None for the rows' own log."""
    by: Mapping[str, str]
    timed: bool
    measures: list[Measure] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    wheres: dict[str, Where] = field(default_factory=dict)
    """By the bool column that says which events meet them."""

    @property
    def side(self) -> str:
        """Equal for the lookups with one key that can share their events."""
        mine = self.table is None and list(self.by) == list(self.by.values())
        return OWN if mine else repr((self.table, *self.by.values()))

    @property
    def matched(self) -> str:
        """A bool column: whether the row saw any event."""
        return f"\0matched/{self.key}"

    @property
    def wait(self) -> str:
        """For a label, a column of the seconds until the row's first event, whether in time or not."""
        return f"\0wait/{self.key}"

    def where(self, *conditions: tuple[str, Sequence[Condition]]) -> str | None:
        if not (flat := [each for _, some in conditions for each in some]):
            return None
        name = f"\0where/{hashing.hash_text(flat):x}"
        self.wheres.setdefault(name, conditions)
        return name


def look_up_label(task: str, events: EventLabel, rows: Party, table: Party) -> Lookup:
    key = f"tasks.{task}.events"
    lookup = _begin(key, events.by, rows, table, events.table)
    if not lookup.timed:
        raise ConfigError(f"{key}: {table} needs a `time`, to tell which events came within the window")
    of = events.of and table.column(f"{key}.of", events.of, "int64", "float32", "bool").name
    reach, where = Reach(0, events.within, until_next=True), lookup.where((f"{key}.where", events.where))
    lookup.measures += [
        Measure(task, lookup.side, "sum" if of else "flag", reach, of, where),
        Measure(lookup.matched, lookup.side, "any", reach, where=where),
        Measure(lookup.wait, lookup.side, "seconds_until", replace(reach, stop=None), where=where),
    ]
    return lookup


def look_up_join(key: str, join: Join, rows: Party, table: Party) -> Lookup:
    lookup = _begin(key, join.by, rows, table, join.table)
    if not lookup.timed:
        for option in ("aggregates", "window", "delay", "where"):
            if getattr(join, option):
                advice = "put the conditions in its `filter`" if option == "where" else "give it a `time`"
                raise ConfigError(f"{key}.{option}: {table} has no `time`, so it holds each key once; {advice}")
    for name, source in join.fields.items():
        found = _measure(lookup, f"{key}.fields", name, Aggregate(op="last", of=source), join, table)
        lookup.fields[name] = replace(found, name=name, compared=(), is_label=False)
    for name, aggregate in join.aggregates.items():
        found = _measure(lookup, f"{key}.aggregates.{name}", name, aggregate, join, table)
        if aggregate.op in ("last", "min", "max"):
            dtype = "int64" if found.dtype == "bool" and aggregate.op != "last" else found.dtype
            made = Field(name, dtype, VARIABLE if aggregate.length else found.length, clock=found.clock)
        else:
            made = Field(name, "int64" if aggregate.op == "count" else "float32")
        lookup.fields[name] = replace(made, only_finite=made.dtype == "float32")
    starts = [measure.reach.start for measure in lookup.measures]
    start = None if None in starts else min(filter(None, starts))
    widest = Reach(start, -(join.delay or 0), join.ties == "ordered") if lookup.timed else Reach()
    lookup.measures.append(Measure(lookup.matched, lookup.side, "any", widest))
    return lookup


def _begin(key: str, by: Mapping[str, str], rows: Party, table: Party, name: str | None) -> Lookup:
    if (table.time or not name) and not rows.time:
        raise ConfigError(f"{key}: {rows} needs a `time`, the field that says when a row happened")
    for mine, theirs in by.items():
        if mine in rows.outcomes or theirs in table.outcomes:
            raise ConfigError(f"{key}.by: {mine!r} gives the outcome away, so it cannot be a key")
        left = rows.column(f"{key}.by", mine, *hashing.TOKEN_DTYPES)
        right = table.column(f"{key}.by", theirs, *hashing.TOKEN_DTYPES)
        if left.dtype != right.dtype:
            raise ConfigError(
                f"{key}.by: {mine!r} is {left.dtype} in {rows}, but {theirs!r} is {right.dtype} in {table}, so they "
                "would never be equal. Give both the same input_type"
            )
    return Lookup(key, name, dict(sorted(by.items())), bool(table.time))


def _measure(lookup: Lookup, key: str, name: str, aggregate: Aggregate, join: Join, table: Party) -> Field:
    """Adds the measure, and returns the field that it takes."""
    op, delay, window = aggregate.op, join.delay or 0, aggregate.window or join.window
    numbers = ("int64", "float32", "bool") if op in ("sum", "mean", "min", "max") else ()
    single = bool(numbers or aggregate.length)
    of = table.column(key, aggregate.of, *numbers, single=single) if aggregate.of else None
    where, within = lookup.where((f"{lookup.key}.where", join.where), (f"{key}.where", aggregate.where)), 0
    for used in (aggregate.of, *(each.field for each in (*join.where, *aggregate.where))):
        if outcome := table.outcomes.get(used or ""):
            if outcome.logged and join.delay is None:
                raise ConfigError(
                    f"{key}: {used!r} is known only some time after its row. Give the join a `delay` that says how "
                    "long, such as 1h, or 0s if it is known at once"
                )
            within = max(within, outcome.within)
    if window and window <= within:
        raise ConfigError(f"{key}: a label is known only after {duration_text(within)}, so the window must be longer")
    stop = -delay - within + 1 if within else -delay
    reach = Reach(window and -delay - window, stop, join.ties == "ordered" and not within) if lookup.timed else Reach()
    prior = (aggregate.prior.mean, aggregate.prior.count) if aggregate.prior else (0.0, 0.0)
    column = of.name if of else None
    lookup.measures.append(Measure(name, lookup.side, op, reach, column, where, aggregate.length, prior, delay))
    return of or Field(name, "int64")
