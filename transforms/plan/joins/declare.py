"""The input and each table as columns: their fields, what their joins add, and their filters."""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from recprep.schemas.conditions import Condition
from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.inputs import Table
from recprep.schemas.joins import Join, Unique
from recprep.schemas.names import suggest
from recprep.schemas.steps import EventLabel
from recprep.transforms.core import hashing
from recprep.transforms.core.ancestry import is_joined
from recprep.transforms.core.column import Column, derive, require
from recprep.transforms.core.times import require_time
from recprep.transforms.plan.fields import (
    Fields,
    as_label,
    declare_fields,
    tasks_by_source,
    with_label_default,
    with_labels,
)
from recprep.transforms.plan.joins.group_start import GroupStart
from recprep.transforms.plan.joins.lookups import TASKS, Events, Lookup, look_up_join, look_up_label
from recprep.transforms.plan.joins.sessions import keys_named
from recprep.transforms.plan.labels import Labels
from recprep.transforms.plan.outside import Outside
from recprep.transforms.plan.scope import Named, Scope
from recprep.transforms.rows.events import OUTSIDE_CORE, CheckTimes, HasKey
from recprep.transforms.rows.filter import EXCLUSIONS, fails_any
from recprep.transforms.rows.series import given_flag, unless_resumed


@dataclass
class Declared:
    """The input, whose `name` is None, or a table."""

    name: str | None
    table: Table
    fields: Fields
    """The fields of the log's files."""
    scope: Scope
    conditions: Sequence[Condition]
    unique: Unique | None
    lookups: dict[str, Lookup] = field(default_factory=dict)
    """By their keys in the config."""
    tests: Sequence[Column] = ()
    """For each of the filter's conditions, whether a row meets it."""
    labelled: dict[str, Column] = field(default_factory=dict)
    """For each label from events, by its key in the config, whether a row can have it."""
    resumes: bool = False
    """Whether some of its rows may come from the run before."""
    checked_time: Column | None = None
    """None where nothing needs the rows' times."""
    core: Mapping[str, int] = field(default_factory=dict)
    """For each field of `k_core`, the fewest rows that one of its values may have."""
    core_tests: Sequence[Column] = ()
    group_keys: Sequence[tuple[str, Column]] = ()
    """Each part of the key of `groups`, with its name in the config."""
    orders_groups: bool = False
    """Whether its groups are written in the order of their first rows."""

    @property
    def filter_key(self) -> str:
        return f"tables.{self.name}.filter" if self.name else "preprocess.filter"

    @property
    def events(self) -> Events:
        """A table as other logs see it."""
        return Events(self.scope, filter=self.conditions)

    @property
    def early_tests(self) -> list[Column]:
        """Those that need no join. Aggregates see only the rows that pass them."""
        return [test for test in self.verdicts if not is_joined(test)]

    @property
    def verdicts(self) -> list[Column]:
        """The tests as they apply. A resumed row keeps the verdict of its own day, but an erasure must reach it."""
        conditions = (
            unless_resumed(test) if self.resumes and each.op not in EXCLUSIONS and not is_joined(test) else test
            for each, test in zip(self.conditions, self.tests, strict=True)
        )
        return [*conditions, *self.core_tests]


def declare_logs(
    config: Config, outside: Outside, included: Mapping[str, str]
) -> tuple[dict[str | None, Declared], Labels]:
    """The tables that are used, each after those that it joins, and last the input; and the input's labels.

    `included` has the tables that features name, each by its place in the config.
    """
    logs: dict[str | None, Declared] = {}
    for name in _tables_in_order(config, included):
        section = config.tables[name]
        table = section.input.model_copy(update={"name": f"the table {name!r}"})
        try:
            fields = declare_fields(table, outside.read_file)
        except ConfigError as error:
            raise ConfigError(f"tables.{name}.{error}") from None
        log = logs[name] = Declared(
            name, table, fields, Scope(name, section.time, fields), section.filter, section.unique
        )
        _Joiner(config, logs, log).add_joins(section.joins)
        _resolve(log)

    fields = with_labels(config, declare_fields(config.input, outside.read_file))
    scope, conditions = Scope(None, config.time, fields), config.preprocess.filter
    log = logs[None] = Declared(None, config.input, fields, scope, conditions, config.unique, resumes=config.keep_state)
    joiner = _Joiner(config, logs, log)
    joiner.add_event_labels()
    joiner.add_joins(config.joins)
    labels = Labels(config, log.scope, outside)
    joiner.own_events = Events(log.scope, labels, _copied(config.joins), outside.labels_hide_fields)
    _resolve(log)
    log.core, log.core_tests = config.preprocess.k_core, _core_tests(config, scope)
    log.group_keys = _group_keys(config, scope)
    for each in logs.values():
        each.checked_time = _checked_time(each, logs, config)
    return logs, labels


class _Joiner:
    """Declares what the joins and labels of one log add to it."""

    def __init__(self, config: Config, logs: Mapping[str | None, Declared], log: Declared) -> None:
        self._config, self._logs, self._log = config, logs, log
        self._prefix = f"tables.{log.name}." if log.name else ""
        self.own_events = Events(log.scope)

    def add_event_labels(self) -> None:
        for task, options in self._config.tasks.items():
            if options.events:
                self._log.scope.add_later(f"tasks.{task}", [task], partial(self._label, task, options.events))

    def add_joins(self, joins: Sequence[Join]) -> None:
        for number, join in enumerate(joins):
            key = f"{self._prefix}joins.{number}"
            self._log.scope.add_later(key, [*join.fields, *join.aggregates], partial(self._join, key, join))

    def _label(self, task: str, events: EventLabel) -> dict[str, Named]:
        table = self._logs[events.table].events
        lookup, label, is_labelled = look_up_label(task, events, self._log.scope, table)
        self._log.lookups[lookup.key] = lookup
        self._log.labelled[lookup.key] = is_labelled
        self._require_fit_for_label(lookup.key, task, label)
        return {task: label}

    def _join(self, key: str, join: Join) -> dict[str, Named]:
        events = self._logs[join.table].events if join.table else self.own_events
        self._log.lookups[key], named = look_up_join(key, join, self._log.scope, events, self._group(join, events))
        if self._log.name:
            return named
        for name in named.keys() & tasks_by_source(self._config).keys():
            self._require_fit_for_label(key, name, named[name])
            label_field = with_label_default(self._config, replace(named[name].field, is_label=True))
            named[name] = replace(named[name], field=label_field)
        return named

    def _group(self, join: Join, events: Events) -> GroupStart | None:
        """A join that makes a part of the group's key cannot wait for the group, so it is answered row by row."""
        groups, rows = self._config.groups, self._log.scope
        if self._log.name or not (groups and rows.time and events.scope.time):
            return None
        if join.makes_any(groups.by):
            return None
        return GroupStart(_group_keys(self._config, rows), rows[rows.time])

    def _require_fit_for_label(self, key: str, name: str, named: Named) -> None:
        """A task has a logged field read as numbers, but a join makes its fields as the table declares them."""
        if task := tasks_by_source(self._config).get(name):
            wanted = as_label(self._config, task, named.field)
            if (wanted.dtype, wanted.length) != (named.field.dtype, named.field.length):
                raise ConfigError(
                    f"{key}: {name!r} is {named.source.type} here, but a task reads it as {wanted.dtype} of length "
                    f"{wanted.length}; declare it with that `input_type` and `input_dim`"
                )


def _resolve(log: Declared) -> None:
    """Makes every column that the log has declared."""
    if log.scope.time:
        require_time(f"tables.{log.name}.time" if log.name else "time", log.scope.time, log.scope)
    for name in log.scope:
        log.scope.named(name)
    # In the config's order, which names the parts of a series' state. Each was added once it had what it needs.
    order = {name: place for place, name in enumerate(log.scope.listed)}
    log.lookups = dict(sorted(log.lookups.items(), key=lambda each: order[each[1].measures[0].name]))
    log.tests = [log.scope.test(f"{log.filter_key}.{number}", each) for number, each in enumerate(log.conditions)]


def _group_keys(config: Config, scope: Scope) -> list[tuple[str, Column]]:
    names = config.groups.by if config.groups else []
    return list(zip(names, keys_named("groups.by", names, scope), strict=True))


def _core_tests(config: Config, scope: Scope) -> list[Column]:
    """Whether a row has every key of `k_core`, and whether its sort lets the row stay."""
    key, names = "preprocess.k_core", config.preprocess.k_core
    for name in names:
        if is_joined(require(key, name, scope, *hashing.TOKEN_DTYPES, single=True)):
            raise ConfigError(f"{key}: it comes before the joins, so it cannot go by {name!r}, which one of them makes")
    keys = [scope.named(name).key for name in names]
    return [derive(HasKey(), *keys), fails_any([given_flag(OUTSIDE_CORE)])] if names else []


def _copied(joins: Sequence[Join]) -> frozenset[str]:
    """The names whose values the log's joins with itself copy."""
    own = [join for join in joins if not join.table]
    lasts = (each.of for join in own for each in join.aggregates.values() if each.op == "last" and each.of)
    names = [*lasts, *(name for join in own for name in join.fields.values())]
    return frozenset([*names, *(name.removeprefix(TASKS) for name in names)])


def _checked_time(log: Declared, logs: Mapping[str | None, Declared], config: Config) -> Column | None:
    in_order = log.unique or config.sessions or (config.splits and config.splits.leave_last)
    if not log.scope.time or not (log.name or in_order or any(lookup.timed for lookup in log.lookups.values())):
        return None
    pairs = [
        {each.name, lookup.table or each.name}
        for each in logs.values()
        for lookup in each.lookups.values()
        if lookup.timed
    ]
    others = [each.scope for name, each in logs.items() if name != log.name and {name, log.name} in pairs]
    partners = " and ".join(f"{each.time!r} of {each}" for each in others)
    return derive(CheckTimes(partners), log.scope[log.scope.time])


def _tables_in_order(config: Config, included: Mapping[str, str]) -> list[str]:
    def joined(key: str, joins: Sequence[Join]) -> dict[str, str]:
        return {f"{key}joins.{number}.table": join.table for number, join in enumerate(joins) if join.table}

    waiting = joined("", config.joins)
    waiting |= {f"tasks.{name}.events.table": task.events.table for name, task in config.tasks.items() if task.events}
    if sampler := config.negative_sampler:
        named = {kind: name for kind, name in sampler.tables.items() if name not in sampler.path_tables}
        waiting |= {f"negative_sampler, its {kind} table": name for kind, name in named.items()}
    waiting |= included
    needs: dict[str, list[str]] = {}
    while waiting:
        key, name = waiting.popitem()
        if name not in config.tables:
            raise ConfigError(f"{key}: {name!r} is not among `tables`.{suggest(name, config.tables)}")
        if name not in needs:
            more = joined(f"tables.{name}.", config.tables[name].joins)
            waiting |= more
            needs[name] = list(more.values())
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ConfigError(f"tables: {' joins '.join(map(repr, error.args[1][::-1]))}, which is a circle") from None
