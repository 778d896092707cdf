"""The fields of the input and of each table, with those that their joins add."""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from recprep.schemas.conditions import Condition
from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field, Scalar
from recprep.schemas.inputs import Table
from recprep.schemas.joins import Join
from recprep.schemas.names import suggest
from recprep.transforms.features.slicing import ReadFile
from recprep.transforms.plan.fields import Fields, declare_fields, leaking_fields, specs_of, with_labels
from recprep.transforms.plan.joins.lookups import Lookup, Outcome, Party, Where, look_up_join, look_up_label
from recprep.transforms.rows.events import CheckTimes
from recprep.transforms.rows.filter import as_compared, literal
from recprep.transforms.rows.times import require_time


@dataclass(frozen=True)
class Declared:
    """The input, whose `name` is None, or a table."""

    name: str | None
    table: Table
    time: str | None
    filter: Sequence[Condition]
    fields: Fields
    lookups: Sequence[Lookup]
    time_check: CheckTimes | None = None
    """None where nothing needs the rows' times."""

    @property
    def joined(self) -> set[str]:
        return {measure.name for lookup in self.lookups for measure in lookup.measures}

    @property
    def filter_key(self) -> str:
        return f"tables.{self.name}.filter" if self.name else "preprocess.filter"

    def excluded(self, joined_too: bool) -> dict[str, list[Scalar]]:
        """By field, the ids that the filter lets no row have. A default is filled in after it, and so is none."""
        found: dict[str, list[Scalar]] = {}
        for each in (each for each in self.filter if each.op in ("!=", "not in")):
            field = self.fields.named.get(each.field)
            if field and field.dtype in ("int64", "bytes") and (joined_too or each.field not in self.joined):
                values = (literal(self.filter_key, text, field) for text in each.value)
                found.setdefault(each.field, []).extend(value for value in values if value != field.default)
        return found

    @property
    def party(self) -> Party:
        return Party(self.name, self.time, self.fields.named)


def declare_logs(config: Config, read_file: ReadFile) -> dict[str | None, Declared]:
    """The tables that are used, each after those that it joins, and last the input."""
    logs: dict[str | None, Declared] = {}
    for name in _tables_in_order(config):
        section, key = config.tables[name], f"tables.{name}."
        table = section.input.model_copy(update={"name": f"the table {name!r}"})
        try:
            fields = declare_fields(table, read_file)
        except ConfigError as error:
            raise ConfigError(f"{key}{error}") from None
        logs[name] = _with_joins(Declared(name, table, section.time, section.filter, fields, ()), section.joins, logs)

    fields = declare_fields(config.input, read_file)
    events = {name: task.events for name, task in config.tasks.items() if task.events}
    for name, label in events.items():
        fields = _with_fields(f"tasks.{name}", fields, {name: Field(name, "float32" if label.of else "int64")})
    log = Declared(None, config.input, config.time, config.preprocess.filter, fields, ())
    log = _with_joins(log, config.joins, logs, config)
    rows = replace(log.party, outcomes=_outcomes(config, log.fields))
    labels = [look_up_label(name, label, rows, logs[label.table].party) for name, label in events.items()]
    logs[None] = replace(log, fields=with_labels(config, log.fields), lookups=[*labels, *log.lookups])
    _require_same_types(log, logs[None].fields)
    return {name: _finished(each, logs, config) for name, each in logs.items()}


def wheres_on(name: str | None, logs: Mapping[str | None, Declared]) -> dict[str, Where]:
    """All that joins ask of one log's events."""
    lookups = (each for log in logs.values() for each in log.lookups if (each.table or log.name) == name)
    return {column: where for lookup in lookups for column, where in lookup.wheres.items()}


def _finished(log: Declared, logs: Mapping[str | None, Declared], config: Config) -> Declared:
    """With what depends on the other logs: which floats are read in full, and whether times are checked."""
    stored, read = log.fields.stored, {name: each for name, each in log.fields.named.items() if name not in log.joined}
    asked = [(log.filter_key, log.filter), *(each for where in wheres_on(log.name, logs).values() for each in where)]
    for key, conditions in asked:
        stored = as_compared(stored, read, conditions, key)
    log = replace(log, fields=replace(log.fields, stored=stored))
    in_order = config.sessions or (config.splits and config.splits.leave_last)
    if not log.time or not (log.name or in_order or any(lookup.timed for lookup in log.lookups)):
        return log
    pairs = [
        {each.name, lookup.table or each.name} for each in logs.values() for lookup in each.lookups if lookup.timed
    ]
    others = [each for name, each in logs.items() if name != log.name and {name, log.name} in pairs]
    partners = " and ".join(f"{each.time!r} of {each.party}" for each in others)
    return replace(log, time_check=CheckTimes(log.time, not log.fields.named[log.time].clock, partners))


def _tables_in_order(config: Config) -> list[str]:
    def joined(key: str, joins: Sequence[Join]) -> dict[str, str]:
        return {f"{key}joins.{number}": join.table for number, join in enumerate(joins) if join.table}

    waiting = joined("", config.joins)
    waiting |= {f"tasks.{name}.events": task.events.table for name, task in config.tasks.items() if task.events}
    needs: dict[str, list[str]] = {}
    while waiting:
        key, name = waiting.popitem()
        if name not in config.tables:
            raise ConfigError(f"{key}.table: {name!r} is not among `tables`.{suggest(name, config.tables)}")
        if name not in needs:
            waiting |= (more := joined(f"tables.{name}.", config.tables[name].joins))
            needs[name] = list(more.values())
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ConfigError(f"tables: {' joins '.join(map(repr, error.args[1][::-1]))}, which is a circle") from None


def _with_joins(
    log: Declared, joins: Sequence[Join], tables: Mapping[str | None, Declared], config: Config | None = None
) -> Declared:
    prefix = f"tables.{log.name}." if log.name else ""
    if log.time:
        require_time(f"{prefix}time", log.time, specs_of(log.fields.named))
    for number, join in enumerate(joins):
        key, rows = f"{prefix}joins.{number}", log.party
        rows = replace(rows, outcomes=_outcomes(config, log.fields)) if config else rows
        lookup = look_up_join(key, join, rows, tables[join.table].party if join.table else rows)
        log = replace(log, fields=_with_fields(key, log.fields, lookup.fields), lookups=[*log.lookups, lookup])
    return log


def _with_fields(key: str, fields: Fields, new: Mapping[str, Field]) -> Fields:
    if taken := new.keys() & fields.named.keys():
        raise ConfigError(f"{key}: there is already a field called {min(taken)!r}; give this one another name")
    return Fields({**fields.stored, **new}, {**fields.named, **new}, [*fields.listed, *new])


def _require_same_types(log: Declared, labelled: Fields) -> None:
    """A task has its field read as numbers, but a join makes and copies fields as they were declared."""
    before, after = specs_of(log.fields.named), specs_of(labelled.named)
    for lookup in log.lookups:
        copied = [each.of for each in lookup.measures if each.op == "last" and not lookup.table]
        for name in (*lookup.fields, *filter(None, copied)):
            if name in before and before[name] != after[name]:
                raise ConfigError(
                    f"{lookup.key}: {name!r} is {before[name]} here, but a task reads it as {after[name]}; "
                    "declare it with that `input_type` and `input_dim`"
                )


def _outcomes(config: Config, fields: Fields) -> dict[str, Outcome]:
    leaks = leaking_fields(config, fields)
    outcomes = {name: Outcome(is_task=False) for name, field in fields.named.items() if field.name in leaks}
    tasks = {name: task for name, task in config.tasks.items() if not task.feature}
    windows = {name: task.events.within for name, task in tasks.items() if task.events}
    windows |= {name: windows[task.source] for name, task in tasks.items() if task.source in windows}
    any_logged = any(not (name in windows or task.derive) for name, task in tasks.items())
    for name, task in tasks.items():
        if task.derive:  # Its function may read any of the others.
            outcomes[name] = Outcome(True, max(windows.values(), default=0), any_logged)
        else:
            outcomes[name] = Outcome(True, windows.get(name, 0), name not in windows)
    return outcomes
