"""What the input and each table compute for the sorts, and in which order the sorts run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from recprep.schemas.config import Config
from recprep.schemas.features import TRUTHS, Field, Scalar
from recprep.schemas.inputs import Table
from recprep.transforms.core.absent import Rename
from recprep.transforms.core.program import Program, ProgramBuilder
from recprep.transforms.core.step import FILTERED, Specs, Step, require
from recprep.transforms.features.slicing import ReadFile
from recprep.transforms.plan.joins.declare import Declared, wheres_on
from recprep.transforms.plan.joins.lookups import Lookup, Where
from recprep.transforms.plan.joins.rounds import Grouping, Side, by_key, in_rounds
from recprep.transforms.plan.joins.sessions import last_rounds
from recprep.transforms.plan.joins.state import erased_values, with_state
from recprep.transforms.plan.labels import add_labels
from recprep.transforms.plan.rows import begin_rows, finish_fields
from recprep.transforms.rows.events import KEYED, TIME, UNSEEN, CheckKeys, LabelValue, Meets, label_value
from recprep.transforms.rows.filter import ORDERINGS, filter_rows
from recprep.transforms.rows.labels import as_logged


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
    fields: Mapping[str, Field]
    """What the sorts need from its files."""
    available: Specs
    steps: Sequence[Step]
    specs: Specs
    """The columns after the steps."""
    verdicts: Sequence[str] = ()
    """The columns whose faults keep a row out of every sort."""
    rounds: Sequence[Sequence[Grouping]] = ()
    """A round's sorts need only the answers of earlier ones."""
    published: Sequence[tuple[Grouping, str]] = ()
    """For a table: the other logs' sorts, with its side in each."""
    is_cut_short: bool = False
    """Whether its filter sets a latest time, so that it ends with the last row that is kept."""
    erased: Mapping[str, Sequence[Scalar]] = field(default_factory=dict)
    """By joined field, the ids that a filter excludes where its values come from."""

    def __str__(self) -> str:
        return self.table.name

    def program(self, names: Iterable[str]) -> Program:
        return Program.of(self.available, self.steps, names)

    def checks(self, sees_all: bool) -> Program:
        """Decides which rows are sent. With `sees_all`, only the conditions that need no join apply."""
        verdicts = [UNSEEN] if sees_all else [UNSEEN, FILTERED, KEYED]
        return self.program([*self.verdicts, *filter(self.specs.__contains__, verdicts)])

    def sent_in(self, number: int) -> list[tuple[Grouping, str]]:
        """The sides that its rows are sent to in a round. After its last round, a table's go to other logs."""
        if number == len(self.rounds):
            return list(self.published)
        return [(each, name) for each in self.rounds[number] for name, side in each.sides.items() if not side.table]


def compile_logs(
    config: Config, declared: Mapping[str | None, Declared], used: Mapping[str, Field], read_file: ReadFile
) -> dict[str | None, Log]:
    """Empty for a job that needs no sort by key. `used` are the fields that its rows and features take."""
    if not (declared[None].lookups or declared[None].time_check):
        return {}
    logs = {}
    for number, (name, each) in enumerate(declared.items()):
        log = _with_steps(config, each, number, wheres_on(name, declared), read_file)
        needs = {lookup.key: log.program(_own_columns(lookup)).inputs for lookup in each.lookups}
        rounds = [by_key(f"{number}-{at}", some) for at, some in enumerate(in_rounds(each.lookups, needs))]
        rounds = [[with_state(config, declared, name, grouping) for grouping in some] for some in rounds]
        rounds += [] if name else last_rounds(config, log.specs, used, f"{number}-last")
        logs[name] = replace(log, rounds=rounds, erased=erased_values(declared, name))
    groupings = [grouping for log in logs.values() for some in log.rounds for grouping in some]
    for name, log in logs.items():
        published = [
            (each, key) for each in groupings for key, side in each.sides.items() if name and side.table == name
        ]
        logs[name] = _with_fields(replace(log, published=published), declared[name])
    return logs


def columns_of(sides: Iterable[Side]) -> list[str]:
    return list(dict.fromkeys(name for side in sides for name in (*side.by, *side.columns)))


def _own_columns(lookup: Lookup) -> list[str]:
    (grouping,) = by_key("", [lookup])
    return columns_of(side for side in grouping.sides.values() if not side.table)


def _with_steps(config: Config, log: Declared, number: int, wheres: Mapping[str, Where], read_file: ReadFile) -> Log:
    build = begin_rows(log.fields, log.filter, log.filter_key, log.joined)
    tasks = [] if log.name else [name for name, task in config.tasks.items() if not task.feature]
    named = {each.field for where in wheres.values() for _, some in where for each in some} & log.fields.named.keys()
    columns = {name: f"\0unfilled/{name}" for name in sorted(named)}
    build.add(Rename({copy: name for name, copy in columns.items()}))
    finish_fields(build, log.fields, log.time_check)
    if tasks:
        add_labels(build, config, log.fields, read_file)
        logged = {task: as_logged(task) for task in tasks if config.tasks[task].is_read}
        for task in tasks:
            sources = [logged[task]] if task in logged else [*logged.values()]
            build.add(_label_value(task, sources, log, wheres, build.specs))
        build.add(Rename({task: logged[task] for task in logged if task in log.fields.named}))  # It may be a key too.
    build.add(*_meets(wheres, columns | {task: label_value(task) for task in tasks}, build, log, tasks))
    if config.sessions and not log.name:
        build.add(*[CheckKeys(config.sessions.by)] * all(name in build.specs for name in config.sessions.by))
    time = log.time if log.time_check else None
    made = Log(log.name, number, log.table, time, log.lookups, {}, build.available, build.steps, build.specs)
    # Without `ignore_data_errors`, a bad label fails the job anyway.
    values = map(label_value, tasks if config.ignore_data_errors else ())
    labels = [value for value in values if not made.program([value]).inputs.keys() & log.joined]
    is_cut_short = any(each.field == time and each.op in ("<", "<=") for each in log.filter)
    return replace(made, verdicts=[TIME] * bool(time) + labels, is_cut_short=is_cut_short)


def _label_value(task: str, sources: Sequence[str], log: Declared, wheres: Mapping[str, Where], specs: Specs) -> Step:
    taken = [
        (lookup.key, each.op) for lookup in log.lookups for each in lookup.measures if each.of == label_value(task)
    ]
    for key, _ in taken:
        require(key, task, specs, single=True)
    conditions = (each for where in wheres.values() for _, some in where for each in some if each.field == task)
    is_matched = any(each.value and each.op not in ORDERINGS for each in conditions)
    return LabelValue(task, sources, exact=is_matched or any(op == "last" for _, op in taken))


def _meets(
    wheres: Mapping[str, Where], columns: Mapping[str, str], build: ProgramBuilder, log: Declared, tasks: Sequence[str]
) -> Iterator[Step]:
    specs = {name: spec for name, spec in build.specs.items() if name in log.fields.named}
    specs |= {name: build.specs[column] for name, column in columns.items()}
    fields = {name: each for name, each in log.fields.named.items() if name not in tasks}
    for name, where in wheres.items():
        filters: list[Step] = []
        for key, conditions in where:
            as_numbers = [
                each.model_copy(update={"value": [str(TRUTHS.get(text.lower(), text)) for text in each.value]})
                if each.field in tasks
                else each
                for each in conditions
            ]
            filters += filter_rows(as_numbers, specs, fields, key)
        yield Meets(name, filters, {read: columns[read] for step in filters for read in step.reads})


def _with_fields(log: Log, declared: Declared) -> Log:
    sent = [grouping.sides[side] for number in range(len(log.rounds) + 1) for grouping, side in log.sent_in(number)]
    needed = log.program(columns_of(sent)).inputs.keys() | log.checks(sees_all=False).inputs.keys()
    needed -= declared.joined
    return replace(log, fields={name: each for name, each in declared.fields.stored.items() if name in needed})
