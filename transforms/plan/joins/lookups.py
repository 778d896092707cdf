"""One join or label from events, checked and made into columns."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from recprep.schemas import joins
from recprep.schemas.conditions import Condition
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import VARIABLE, Field
from recprep.schemas.steps import EventLabel
from recprep.schemas.times import duration_text
from recprep.transforms.core import hashing
from recprep.transforms.core.ancestry import sources
from recprep.transforms.core.column import Column, Literals, derive, require
from recprep.transforms.core.sources import source_of
from recprep.transforms.core.types import NUMBERS
from recprep.transforms.keyed.measures import AS_LOGGED, OWN, Measure, Reach
from recprep.transforms.keyed.records import PLACE
from recprep.transforms.keyed.refresh import Refresh
from recprep.transforms.plan.joins.group_start import ROW_PLACE, GroupStart
from recprep.transforms.plan.joins.operations import COPYING, Aggregate
from recprep.transforms.plan.labels import Labels
from recprep.transforms.plan.scope import Named, Scope
from recprep.transforms.rows.events import HasKey, OnlyWhere
from recprep.transforms.rows.filter import EXCLUSIONS, ORDERINGS, AllOf, meets
from recprep.transforms.rows.series import covered_column, given_flag

Where = Sequence[tuple[str, Sequence[Condition]]]
"""Lists of conditions, each with its key in the config."""

TASKS = "tasks."
DAY = re.compile(r"(19|20)\d\d[-/]?[01]\d[-/]?[0-3]\d")


@dataclass(frozen=True)
class Lookup:
    """The columns of one join or label. They share their key and their events."""

    key: str
    """Its place in the config."""
    table: str | None
    """None for the rows' own log."""
    by: Mapping[str, str]
    timed: bool
    columns: Sequence[Column] = ()
    """One for each measure."""
    refresh: Refresh | None = None
    group: GroupStart | None = None
    """It is set if the rows ask at the start of their groups, and not at their own times."""

    @property
    def asks_with(self) -> dict[str, Column]:
        """What the rows' records must hold, beside their key."""
        return self.group.asks_with(self._has_ties) if self.group else {}

    @property
    def _has_ties(self) -> bool:
        return any(measure.reach.ties for measure in self.measures)

    @property
    def is_snapshot(self) -> bool:
        """Whether a row's values are those of a store on its own day, which no later run could work out again."""
        return not self.timed or bool(self.refresh)

    @property
    def is_by_list(self) -> bool:
        return self.keys[0][0].type.ragged

    @property
    def within(self) -> int | None:
        """For a label, the length of its window."""
        reach = self.measures[0].reach
        return reach.stop if reach.until_next else None

    @cached_property
    def aggregates(self) -> list[tuple[Aggregate, Column]]:
        return [(column.operation, column) for column in self.columns if isinstance(column.operation, Aggregate)]

    @cached_property
    def measures(self) -> list[Measure]:
        return [aggregate.measure for aggregate, _ in self.aggregates]

    @cached_property
    def fields(self) -> dict[str, Field]:
        """What a join adds to the rows under names of the config's. A label's value is no such field."""
        named = (aggregate.field for aggregate, _ in self.aggregates if not aggregate.measure.reach.until_next)
        return {field.name: field for field in named if not field.name.startswith("\0")}

    @property
    def keys(self) -> Sequence[tuple[Column, Column]]:
        """Each key of the rows, with that of the events."""
        aggregate, column = self.aggregates[0]
        return aggregate.keys(column)

    @property
    def sent(self) -> dict[str, Column]:
        """What the events' records must hold, by the names that the measures use."""
        found: dict[str | None, Column | None] = {}
        for aggregate, column in self.aggregates:
            names = aggregate.measure.of, aggregate.measure.where
            found |= dict(zip(names, (aggregate.taken(column), aggregate.tested(column)), strict=True))
        if self.group and self._has_ties:
            found[PLACE] = ROW_PLACE
        return {name: column for name, column in found.items() if name and column}

    @property
    def side(self) -> str:
        """Equal for the lookups with one key that can share their events."""
        mine = self.table is None and not self.group and list(self.by) == list(self.by.values())
        if self.refresh:  # The rows ask at another time than their own, so they cannot be their own events.
            return repr((self.table, *self.by.values(), self.refresh.every, self.refresh.delay))
        return OWN if mine else repr((self.table, *self.by.values()))

    @property
    def matched(self) -> str:
        """A bool column: whether the row saw any event."""
        return f"\0matched/{self.key}"

    @property
    def wait(self) -> str:
        """For a label, a column of the seconds until the row's first event, whether in time or not."""
        return f"\0wait/{self.key}"

    def with_twins(self, columns: Sequence[Column]) -> "Lookup":
        """With those of the `columns` that conditions have made of its own."""
        mine = (each for each in columns if isinstance(each.operation, Aggregate) and each.operation.lookup == self.key)
        return replace(self, columns=list(dict.fromkeys([*self.columns, *mine])))


class Sent(NamedTuple):
    """A column of the events, and its name in their records. The state of a series holds those names."""

    name: str
    column: Column


@dataclass(frozen=True)
class Events:
    """A log as the events of a join. The input's have labels too."""

    scope: Scope
    labels: Labels | None = None
    copied_labels: frozenset[str] = frozenset()
    """The tasks whose values some join copies."""
    labels_hide_fields: bool = False
    filter: Sequence[Condition] = ()
    """A table's."""

    def chosen(self) -> tuple[tuple[str, Literals, Column], ...]:
        """The conditions of the filter that decide what counts as an event.

        The others change in the course of a series: they erase ids, set incomplete rows aside, or pick a day.
        """
        found: dict[tuple[str, str], list[str]] = defaultdict(list)
        for each in self.filter:
            is_time = each.field == self.scope.time or self.scope[each.field].type.clock
            picks_days = is_time or any(map(DAY.match, each.value))
            if each.op not in (*EXCLUSIONS, "present") and not picks_days:
                found[each.field, "in" if each.op == "==" else each.op] += each.value
        return tuple(
            (f"{name} {op}", Literals(values), self.scope[name]) for (name, op), values in sorted(found.items())
        )

    def _is_logged(self, name: str) -> bool:
        """Whether a name is that of a field, and not only that of a label which the log's own lookups make."""
        return name in self.scope and not (self.labels and name in self.labels.read and self.labels.read[name].events)

    def _task_stated(self, name: str) -> str | None:
        """`tasks.NAME` means the label, whatever the fields are called."""
        task = name.removeprefix(TASKS)
        return task if task != name and name not in self.scope and self.labels and task in self.labels else None

    def taken(self, key: str, name: str, *dtypes: str, single: bool) -> tuple[Sent, Named | None]:
        """What an aggregate's `of` names, and its field if it is not a label. A label comes as a float."""
        task = self._task_stated(name) or name
        if not self.labels or task not in self.labels:
            column = require(f"{key}, in {self.scope}", name, self.scope, *dtypes, single=single)
            return Sent(name, column), self.scope.named(name)
        if self._is_logged(name) and not self.labels.is_its_field(name) and not self.labels_hide_fields:
            raise ConfigError(
                f"{key}: {name!r} is both a field and a task, and their values differ. Write `{TASKS}{name}` for the "
                f"label. To take the field, rename the task, as in `{name}_label: {{from: {name}, ...}}`"
            )
        require(key, task, self.labels, single=True)
        return Sent(f"\0value/{task}", self.labels.value(task, exact=task in self.copied_labels)), None

    def test(self, key: str, condition: Condition) -> Column:
        """A name that is both a field and a task means the logged field."""
        name = condition.field
        task = self._task_stated(name) or name
        if not self.labels or task not in self.labels:
            return self.scope.test(key, condition)
        if self._is_logged(name) and (self.labels.is_its_field(name) or not self.labels_hide_fields):
            return self.scope.test(key, condition)
        value = self.labels.value(task, exact=bool(condition.value) and condition.op not in ORDERINGS)
        return meets(key, condition, value, Field(task, "float32", is_label=True))

    def where(self, *conditions: tuple[str, Sequence[Condition]]) -> Sent | None:
        tests = [self.test(f"{key}.{number}", each) for key, some in conditions for number, each in enumerate(some)]
        if not tests:
            return None
        flat = [each for _, some in conditions for each in some]
        keys = " and ".join(key for key, some in conditions if some)
        # Their order is no part of what they mean.
        order = sorted(range(len(flat)), key=lambda at: (flat[at].field.removeprefix(TASKS), flat[at].op))
        return Sent(f"\0where/{hashing.hash_text(flat):x}", derive(AllOf(), *(tests[at] for at in order), name=keys))


class _Asking:
    """Makes the columns of one lookup."""

    def __init__(
        self,
        key: str,
        by: Mapping[str, str],
        rows: Scope,
        events: Events,
        refresh: Refresh | None = None,
        group: GroupStart | None = None,
    ) -> None:
        table = None if events.scope is rows else events.scope.table
        if (events.scope.time or not table) and not rows.time:
            raise ConfigError(f"{key}: {rows} needs a `time`, the field that says when a row happened")
        self.lookup = Lookup(
            key, table, dict(sorted(by.items())), bool(events.scope.time), refresh=refresh, group=group
        )
        self.is_by_list = any(name in rows and rows[name].type.ragged for name in by)
        if self.is_by_list and (len(by) > 1 or self.lookup.timed):
            raise ConfigError(f"{key}.by: a list must be the whole key, and of a table without a `time`")
        self.row_keys = [_key(key, name, rows, single=not self.is_by_list) for name in self.lookup.by]
        event_keys = [_key(key, name, events.scope) for name in self.lookup.by.values()]
        for (mine, theirs), left, right in zip(self.lookup.by.items(), self.row_keys, event_keys, strict=True):
            if left.type.dtype != right.type.dtype:
                raise ConfigError(
                    f"{key}.by: {mine!r} is {left.type.dtype} in {rows}, but {theirs!r} is {right.type.dtype} in "
                    f"{events.scope}, so they would never be equal. Give both the same input_type"
                )
        times = [rows[rows.time or ""], events.scope[events.scope.time]] if events.scope.time else []
        self._chosen = events.chosen() if self.lookup.timed else ()
        self._inputs = [*self.row_keys, *event_keys, *times]

    def ask(
        self,
        field: Field,
        op: Any,
        reach: Reach,
        of: Sent | None,
        where: Sent | None,
        span: Mapping[str, Any],
        **more: Any,
    ) -> Column:
        lookup = self.lookup
        measure = Measure(field.name, lookup.side, op, reach, of and of.name, where and where.name, **more)
        group_keys = tuple(key for _, key in lookup.group.keys) if lookup.group else ()
        aggregate = Aggregate(
            field,
            lookup.key,
            measure,
            len(lookup.by),
            lookup.timed,
            not lookup.table,
            (*span.items(),),
            self._chosen,
            group_keys,
        )
        column = derive(aggregate, *self._inputs, *(each.column for each in (of, where) if each), name=field.name)
        self.lookup = replace(lookup, columns=[*lookup.columns, column])
        return column


def _key(key: str, name: str, scope: Scope, single: bool = True) -> Column:
    require(f"{key}.by, in {scope}", name, scope, *hashing.TOKEN_DTYPES, single=single)
    return scope.named(name).key


def look_up_label(task: str, label: EventLabel, rows: Scope, events: Events) -> tuple[Lookup, Named, Column]:
    """The lookup, the label, and whether a row can have it: it has the key, and the table covers its window."""
    key = f"tasks.{task}.events"
    asking = _Asking(key, label.by, rows, events)
    if not asking.lookup.timed:
        raise ConfigError(f"{key}: {events.scope} needs a `time`, to tell which events came within the window")
    of = events.taken(f"{key}.of", label.of, *NUMBERS, single=True)[0] if label.of else None
    reach, where = Reach(0, label.within, until_next=True), events.where((f"{key}.where", label.where))
    field, span = Field(task, "float32" if of else "int64", is_label=True), {"within": label.within}
    value = asking.ask(field, "sum" if of else "flag", reach, of, where, span)
    asking.ask(Field(asking.lookup.matched, "bool"), "any", reach, None, where, span)
    asking.ask(Field(asking.lookup.wait, "float32"), "seconds_until", replace(reach, stop=None), None, where, span)
    is_labelled = derive(AllOf(), derive(HasKey(), *asking.row_keys), given_flag(covered_column(key)))
    known = derive(OnlyWhere(), value, is_labelled)
    return asking.lookup, Named(field, known, known), is_labelled


def look_up_join(
    key: str, join: joins.Join, rows: Scope, events: Events, group: GroupStart | None
) -> tuple[Lookup, dict[str, Named]]:
    refresh = Refresh(join.refresh, join.delay or 0, rows.timezone) if join.refresh else None
    asking = _Asking(key, join.by, rows, events, refresh, group)
    if not asking.lookup.timed:
        for option in ("aggregates", "window", "delay", "refresh", "where"):
            if getattr(join, option):
                advice = "put the conditions in its `filter`" if option == "where" else "give it a `time`"
                raise ConfigError(f"{key}.{option}: {events.scope} has no `time`, so it holds each key once; {advice}")
    if join.length and not asking.is_by_list:
        raise ConfigError(f"{key}.length: it goes with a list in `by`")
    named = {}
    for name, source in join.fields.items():
        copy = _aggregate(asking, f"{key}.fields", name, joins.Aggregate(op="last", of=source), join, events)
        # Unlike an aggregate, a copied field has its default also in a row that matches nothing.
        default = events.scope.named(source).field.default if source in events.scope else None
        is_label = events.labels is not None and source in events.labels
        named[name] = copy if is_label else replace(copy, field=replace(copy.field, default=default))
    for name, aggregate in join.aggregates.items():
        named[name] = _aggregate(asking, f"{key}.aggregates.{name}", name, aggregate, join, events)
    starts = [measure.reach.start for measure in asking.lookup.measures]
    start = None if None in starts else min(filter(None, starts))
    widest = Reach(start, -_delay(join), join.ties == "ordered") if asking.lookup.timed else Reach()
    asking.ask(Field(asking.lookup.matched, "bool"), "any", widest, None, None, {"delay": join.delay})
    return asking.lookup, named


def _aggregate(
    asking: _Asking, key: str, name: str, aggregate: joins.Aggregate, join: joins.Join, events: Events
) -> Named:
    op, delay, window = aggregate.op, _delay(join), aggregate.window or join.window
    numbers = NUMBERS if op in ("sum", "mean", "min", "max") else ()
    of, theirs = None, None
    if aggregate.of:
        of, theirs = events.taken(key, aggregate.of, *numbers, single=bool(numbers or aggregate.length))
    where = events.where((f"{asking.lookup.key}.where", join.where), (f"{key}.where", aggregate.where))

    within = _known_after([each.column for each in (of, where) if each])
    if window and window <= within:
        raise ConfigError(f"{key}: a label is known only after {duration_text(within)}, so the window must be longer")
    stop = -delay - within + 1 if within else -delay
    ties = join.ties == "ordered" and not within
    reach = Reach(window and -delay - window, stop, ties) if asking.lookup.timed else Reach()
    span = {"window": window, "delay": join.delay, "refresh": join.refresh, "ties": "ordered" if ties else None}
    prior = (aggregate.prior.mean, aggregate.prior.count) if aggregate.prior else (0.0, 0.0)

    field, entries = _field(name, aggregate, theirs), 0
    if asking.is_by_list:
        entries = (join.length or 0) if field.length == VARIABLE else field.length
        if not entries:
            raise ConfigError(f"{key}: {aggregate.of!r} is a list too, so give the join a `length` for each key")
        field = (
            replace(field, keeps_absent=False)
            if field.length == VARIABLE
            else as_list(replace(field, keeps_absent=False))
        )
    more = {"length": aggregate.length, "prior": prior, "delay": delay, "entries": entries}
    column = asking.ask(field, op, reach, of, where, span, **more)
    logged = column
    if op == "last" and theirs and theirs.logged != theirs.value and isinstance(column.operation, Aggregate):
        logged = column.operation.twin(column, AS_LOGGED, theirs.logged)
    return Named(replace(field, default=None, ignore=None), column, logged)


def _delay(join: joins.Join) -> int:
    """With `refresh`, the time at which a row asks has the delay taken off already."""
    return 0 if join.refresh else join.delay or 0


def _known_after(columns: Sequence[Column]) -> int:
    """How long after their row's time the columns are known: the longest window of a label that they are made of."""
    return max([0, *(source.horizon or 0 for source in map(source_of, sources(columns)) if source)])


def _field(name: str, aggregate: joins.Aggregate, theirs: Named | None) -> Field:
    """A copied value keeps the rules of its field, so that a request may bring it as it was logged."""
    if aggregate.op not in COPYING or not theirs:
        length = VARIABLE if aggregate.length else 1
        dtype: Any = "int64" if aggregate.op == "count" else "float32"
        return Field(name, dtype, length, only_finite=dtype == "float32")
    field = rules_of(theirs)
    only_finite = field.dtype == "float32" and (field.only_finite or field.is_label or aggregate.op != "last")
    field = replace(field, name=name, is_label=False, only_finite=only_finite)
    if aggregate.length:
        return as_list(field)
    if aggregate.op != "last" and field.dtype == "bool":
        field = replace(field, dtype="int64", null_values=())
    return field if field.length == VARIABLE else replace(field, keeps_absent=True)


def rules_of(named: Named) -> Field:
    """The rules that a field's values have been through, here or before they were joined."""
    source = source_of(named.source)
    if not source or source.is_read:
        return named.field
    return source.field if named.field.default is None else replace(source.field, keeps_absent=False)


def as_list(field: Field) -> Field:
    """A list of several rows' values. What those rows ignored is missing, and keeps its place."""
    ignored = () if field.ignore is None else (field.ignore,)
    return replace(field, length=VARIABLE, ignore=None, more_nulls=(*field.more_nulls, *ignored))
