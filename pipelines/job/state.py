"""A run's state as a whole: writing its index, and the changes of config that a later run may not make."""

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.results import swept
from recprep.pipelines.stages.join.times import earliest_time, end_of
from recprep.pipelines.stages.phase import result_of
from recprep.pipelines.stages.shuffle.regroup import Group
from recprep.pipelines.stages.state.index import INDEX, PENDING_ROWS, LogState, State
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.transforms.plan import Plan
from recprep.transforms.plan.joins.state import field_meanings, is_carried, meanings

_REMEDY = "Undo the change, or start a new series without --continue-from, from as far back as its windows reach"


def write_state(job: Job, pending: Group) -> None:
    plan, groups = job.plan, dict.fromkeys(_names(job.plan), Group()) | {PENDING_ROWS: pending}
    state = State(
        meanings=meanings(plan.config, _fields(plan)), field_meanings=field_meanings(plan.config, _fields(plan))
    )
    for name, log in plan.logs.items():
        for number in range(len(log.rounds)):
            groups |= result_of(job, swept(log, number)).state.groups
        if log.time and is_carried(plan.config, name):
            until = log.table.period_end
            state.logs[name or ""] = LogState(end=end_of(job, log), earliest=earliest_time(job, log), until=until)
    declared = plan.config.input.declared_fields() if pending.rows else ()
    state.unused = [field.name for field in declared if field.name not in plan.source_fields]
    state.groups = dict(sorted(groups.items()))
    relative = state.with_paths(lambda path: path.removeprefix(job.staged("")))
    storage.write(job.staged(INDEX), relative.model_dump_json().encode())


def require_same_state(plan: Plan, state: State) -> None:
    if not state.meanings:
        return
    if not plan.config.keep_state:
        raise ConfigError(
            f"keep_state: {state.folder} has pending rows and histories, which would be lost. Set it again"
        )
    for name in {condition.field for condition in plan.config.preprocess.filter} & {*state.unused}:
        raise ConfigError(
            f"preprocess.filter: the pending rows of {state.folder} lack {name!r}, which that run did not use, so the "
            "filter cannot judge them. Run that day again with this filter"
        )
    now = meanings(plan.config, _fields(plan))
    problems = [(key, "is new or changed since") for key in now if now[key] not in state.meanings.values()]
    problems += [(key, "is gone, but was in") for key, was in state.meanings.items() if was not in now.values()]
    fields = field_meanings(plan.config, _fields(plan))
    problems += [
        (key, "has changed since") for key in fields if state.field_meanings.get(key, fields[key]) != fields[key]
    ]
    if state.groups.keys() - {PENDING_ROWS} != _names(plan):
        problems.append(("joins", "has them need each other in another way than in"))
    if problems:
        raise ConfigError(
            f"{problems[0][0]}: this {problems[0][1]} {state.folder}, so its state does not fit. {_REMEDY}"
        )


def _fields(plan: Plan) -> dict[str | None, dict[str, Field]]:
    return {name: dict(log.fields if name else plan.source_fields) for name, log in plan.logs.items() if log.time}


def _names(plan: Plan) -> set[str]:
    groupings = (grouping for log in plan.logs.values() for some in log.rounds for grouping in some)
    return {side.state for grouping in groupings for side in grouping.sides.values()} - {""}
