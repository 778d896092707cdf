"""A run's state as a whole: writing its index, and finding in an earlier one what today's joins need."""

from dataclasses import asdict

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.coverage import coverage
from recprep.pipelines.stages.join.current import write_current_times
from recprep.pipelines.stages.join.results import swept
from recprep.pipelines.stages.join.times import earliest_time, settled_times
from recprep.pipelines.stages.phase import result_of
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.state.index import INDEX, PENDING_ROWS, LogState, State
from recprep.schemas.definitions import Comparison, Definitions, KeptSide
from recprep.schemas.errors import ConfigError
from recprep.transforms.plan import Plan
from recprep.transforms.plan.joins.state import is_carried
from recprep.transforms.rows.filter import EXCLUSIONS

REBUILD = "add --rebuild and give the config a window of raw days that reaches as far back as its joins do"
_REMEDY = f"Undo the change, or {REBUILD}"


def write_state(job: Job, pending: Group) -> None:
    plan, state = job.plan, State()
    groups = dict.fromkeys(_names(plan), Group()) | {PENDING_ROWS: pending}
    for name, log in plan.logs.items():
        for number in range(len(log.rounds)):
            groups |= result_of(job, swept(log, number)).state.groups
        if log.time and is_carried(plan.config, name):
            covered = asdict(coverage(job, log))
            state.logs[name or ""] = LogState(**covered, earliest=earliest_time(job, log), until=log.table.period_end)
    state.settled, state.fitted_pending = settled_times(job), not plan.config.sessions
    declared = plan.config.input.declared_fields() if pending.rows else ()
    state.unused = [field.name for field in declared if field.name not in plan.source_fields]
    state.groups = {name: groups[name].unshelved() for name in sorted(groups)}
    relative = state.with_paths(lambda path: path.removeprefix(job.staged("")))
    storage.write(job.staged(INDEX), relative.model_dump_json(exclude={"kept_as"}).encode())
    write_current_times(job)


def fitting_state(state: State, plan: Plan, old: Definitions, new: Definitions) -> State:
    """The `state` of a dataset with the definitions `old`, under the names that today's plan has for its parts."""
    if not state.logs:
        return state
    if not plan.config.keep_state:
        raise ConfigError(
            f"keep_state: {state.folder} has pending rows and histories, which would be lost. Set it again"
        )
    if lacking := {each.field for each in plan.config.preprocess.filter if each.op in EXCLUSIONS} & {*state.unused}:
        name = min(lacking)
        raise ConfigError(
            f"preprocess.filter: the pending rows of {state.folder} lack {name!r}, which that run did not use, so the "
            "filter cannot judge them. Run that day again with this filter"
        )
    comparison = Comparison(old, new)
    for name in filter(old.pending.__contains__, new.pending):
        if difference := comparison.difference(old.pending[name], new.pending[name]):
            raise _misfit(f"input_fields: {name!r}", difference.between(state.folder, "the config"))
    if old.sides is None:  # Its config no longer compiles. A part's name is a digest of its keys and fields.
        if state.groups.keys() - {PENDING_ROWS} != _names(plan):
            raise _misfit("joins", f"they are not those of {state.folder}")
        return state

    groups, kept_as = {PENDING_ROWS: state.groups[PENDING_ROWS]}, {PENDING_ROWS: _earlier_tasks(comparison)}
    for side in new.sides or ():
        candidates = sorted(old.sides, key=lambda each: each.name != side.name)
        earlier = next((each for each in candidates if _holds_all_of(comparison, each, side)), None)
        if not earlier and _is_for_unique(side):  # It knows the keys from today on.
            continue
        if not earlier:
            raise _misfit(side.key, f"this is new or changed since {state.folder}")
        if earlier.name not in state.groups:  # An earlier release did not record the variable that it is named after.
            earlier = side
        if earlier.name not in state.groups:
            raise _misfit(side.key, f"a condition has other values than in {state.folder}")
        groups[side.name] = state.groups[earlier.name]
        kept_as[side.name] = _earlier_names(comparison, earlier, side)
    return state.model_copy(update={"groups": groups, "kept_as": kept_as})


def _earlier_tasks(comparison: Comparison) -> dict[str, str]:
    """The name that each of today's tasks had, unless it is new."""
    old, names = comparison.old.labels, {}
    for task, column in comparison.new.labels.items():
        alike = [was for was in old if was not in comparison.new.labels and not comparison.difference(old[was], column)]
        if task in old or alike:
            names[task] = task if task in old else alike[0]
    return names


def _is_for_unique(side: KeptSide) -> bool:
    return side.key.rpartition(".")[2] == "unique"


def _earlier_names(comparison: Comparison, old: KeptSide, new: KeptSide) -> dict[str, str]:
    names = {}
    for name, column in new.columns.items():
        alike = [was for was, theirs in old.columns.items() if old is new or not comparison.difference(theirs, column)]
        # The definitions of an earlier release do not tell its derived labels apart, so only their names can.
        if name not in alike and len(alike) != 1:
            raise _misfit(new.key, "its columns have other names than in the run before")
        names[name] = name if name in alike else alike[0]
    return names


def _holds_all_of(comparison: Comparison, old: KeptSide, new: KeptSide) -> bool:
    def same(before: int, after: int) -> bool:
        return not comparison.difference(before, after)

    same_keys = len(old.keys) == len(new.keys) and all(map(same, old.keys, new.keys))
    has_measures = all(any(same(was, now) for was in old.measures) for now in new.measures)
    return same_keys and has_measures and _is_for_unique(old) == _is_for_unique(new)


def _misfit(key: str, problem: str) -> ConfigError:
    return ConfigError(f"{key}: {problem}, so its state does not fit. {_REMEDY}")


def _names(plan: Plan) -> set[str]:
    groupings = (grouping for log in plan.logs.values() for some in log.rounds for grouping in some)
    return {side.state for grouping in groupings for side in grouping.sides.values()} - {""}
