"""What the input and each table compute for the sorts, and in which order the sorts run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from recprep.schemas.config import Config
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table
from recprep.transforms.core.ancestry import is_joined, sources
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import field_of
from recprep.transforms.core.step import FILTERED, UNLABELLED
from recprep.transforms.keyed.kept import Ids
from recprep.transforms.plan.erasure import Erasure
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.first_rounds import first_rounds, group_starts
from recprep.transforms.plan.joins.lookups import Lookup
from recprep.transforms.plan.joins.picked_days import Picked, picked_by_filter
from recprep.transforms.plan.joins.rounds import Grouping, Side, by_key, in_rounds
from recprep.transforms.plan.joins.sessions import OfGroups, keys_named, last_rounds
from recprep.transforms.plan.joins.state import with_state
from recprep.transforms.rows.events import KEYED, TIME, UNSEEN, HasKey
from recprep.transforms.rows.filter import fails_any


@dataclass(frozen=True)
class Log:
    """The input, whose `name` is None, or a table."""

    name: str | None
    number: int
    """Stands for it in the names of files."""
    table: Table
    time: str | None
    """None where nothing needs the rows' times."""
    lookups: Sequence[Lookup]
    verdicts: Mapping[str, Column]
    """The columns that decide whether aggregates see a row: `UNSEEN`, and those whose faults make it bad."""
    fates: Mapping[str, Column]
    """The further ones that decide whether a row stays, once every join is known."""
    rounds: Sequence[Sequence[Grouping]]
    """A round's sorts need only the answers of earlier ones."""
    picked: Picked
    timezone: str
    """That of its times."""
    erased: Ids
    """By joined field, the ids that a filter excludes where its values come from."""
    published: Sequence[tuple[Grouping, str]] = ()
    """For a table: the other logs' sorts, with its side in each."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    """What the sorts need from its files."""
    read_later: Sequence[Column] = ()
    """For a table: the columns that a stage after the joins reads from it."""

    def __str__(self) -> str:
        return self.table.name

    @property
    def labels(self) -> list[Lookup]:
        return [lookup for lookup in self.lookups if lookup.within]

    def checks(self, sees_all: bool) -> Program:
        """Decides which rows are sent. With `sees_all`, only the conditions that need no join apply."""
        return Program(self.verdicts if sees_all else {**self.verdicts, **self.fates})

    def sent_in(self, number: int) -> list[tuple[Grouping, str]]:
        """The sides that its rows are sent to in a round. After its last round, a table's go to other logs."""
        if number == len(self.rounds):
            return list(self.published)
        return [(each, name) for each in self.rounds[number] for name, side in each.sides.items() if not side.table]

    @property
    def computed(self) -> list[Column]:
        """Every column that the joins ask of it."""
        sides = (each.sides[side] for number in range(len(self.rounds) + 1) for each, side in self.sent_in(number))
        return [*self.verdicts.values(), *self.fates.values(), *columns_of(sides).values(), *self.read_later]

    @property
    def inputs(self) -> set[str]:
        """The names of the fields and joined columns that those are made of, and of what tells that a label matched."""
        return {field_of(each).name for each in sources(self.computed)} | {label.matched for label in self.labels}


def columns_of(sides: Iterable[Side]) -> dict[str, Column]:
    return {name: column for side in sides for name, column in {**side.key_columns, **side.columns}.items()}


def fates_of(log: Declared) -> dict[str, Column]:
    """Which rows fail the filter, and which cannot have a label."""
    tests = {FILTERED: log.verdicts, UNLABELLED: list(log.labelled.values())}
    return {fate: fails_any(some) for fate, some in tests.items() if some}


def verdicts_of(log: Declared) -> dict[str, Column]:
    verdicts = {TIME: log.checked_time} if log.checked_time else {}
    return verdicts | ({UNSEEN: fails_any(log.early_tests)} if log.early_tests else {})


def _join_rounds(log: Declared, number: int) -> list[list[Grouping]]:
    """The groups' starts are found just before the first round that needs them, since a join may make their key."""
    lookups = in_rounds(list(log.lookups.values()))
    rounds = [by_key(f"{number}-{at}", some) for at, some in enumerate(lookups)]
    needing = [at for at, some in enumerate(lookups) if any(lookup.group for lookup in some)]
    if needing or log.orders_groups:
        rounds.insert(min(needing, default=len(rounds)), [group_starts(log, f"{number}-starts")])
    return rounds


def compile_logs(
    config: Config,
    declared: Mapping[str | None, Declared],
    labels: Mapping[str, Column],
    lists: Mapping[str, Column],
    erasure: Erasure,
    of_groups: OfGroups,
    only_read: Sequence[Grouping],
) -> dict[str | None, Log]:
    """Empty for a job that needs no sort by key.

    `lists` are the columns that sessions collect. No row asks of the sorts that are `only_read`,
    by which a table gives its records to another stage.
    """
    rows = declared[None]
    is_sorted = rows.unique or rows.core or rows.orders_groups or of_groups
    if not (rows.lookups or rows.checked_time or is_sorted or len(declared) > 1):
        return {}
    logs = {}
    for number, (name, each) in enumerate(declared.items()):
        lookups, verdicts, fates = list(each.lookups.values()), verdicts_of(each), fates_of(each)
        rounds = first_rounds(each, number) + _join_rounds(each, number)
        rounds = [[with_state(config, erasure, name, grouping) for grouping in some] for some in rounds]
        if not name:
            rounds += last_rounds(config, each.scope, lists, of_groups, f"{number}-last")
            if config.ignore_data_errors:  # Otherwise a bad label fails the job anyway.
                verdicts |= {f"\0label/{task}": label for task, label in labels.items() if not is_joined(label)}
            if of_groups and config.pending == "task":  # A row that lacks one label may be written for another.
                fates.pop(UNLABELLED, None)
            if config.sessions:
                fates[KEYED] = derive(HasKey("session"), *keys_named("sessions.by", config.sessions.by, each.scope))
        time = each.scope.time if each.checked_time else None
        copies = ((aggregate.measure.name, column) for lookup in lookups for aggregate, column in lookup.aggregates)
        erased = {field: list(ids) for field, column in copies if (ids := erasure.ids(column, after_joins=False))}
        picked, zone = picked_by_filter(each), each.scope.timezone
        logs[name] = Log(name, number, each.table, time, lookups, verdicts, fates, rounds, picked, zone, erased)
    groupings = [grouping for log in logs.values() for some in log.rounds for grouping in some] + list(only_read)
    for name in filter(None, logs):
        published = [(each, key) for each in groupings for key, side in each.sides.items() if side.table == name]
        logs[name] = replace(logs[name], published=published)
    return logs
