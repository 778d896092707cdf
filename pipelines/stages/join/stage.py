"""The joins of a job as stages. A log's rounds begin once the tables that it joins are published."""

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join import answer, send
from recprep.pipelines.stages.join.results import Sent, may_need_sorting, sent, swept
from recprep.pipelines.stages.phase import Phase, Stage, light
from recprep.pipelines.stages.shuffle.regroup import merging
from recprep.transforms.plan.joins.logs import Log


def joining(job: Job) -> list[Stage]:
    """Afterwards, `check_rows` gives the input's rows with their joined columns."""
    stages, ends = list[list[Phase]](), dict[str | None, int]()
    for name, log in job.plan.logs.items():
        groupings = (grouping for some in log.rounds for grouping in some)
        tables = (side.table for grouping in groupings for side in grouping.sides.values() if side.table)
        start, own = max((ends[table] for table in tables), default=0), _stages_of(job, log)
        ends[name] = start + len(own)
        stages += [[] for _ in range(len(stages), ends[name])]
        for at, phases in enumerate(own, start):
            stages[at] += phases
    return [*stages]


def _stages_of(job: Job, log: Log) -> list[Stage]:
    stages: list[Stage] = []
    for number, groupings in enumerate(log.rounds):
        answering = Phase(swept(log, number), answer.list_parts, answer.answer_part, answer.Swept, answer.gather)
        own = [
            [_sending(log, number)],
            *merging(job, sent(log, number)),
            [answering.given(log.name, number)],
            *merging(job, swept(log, number)),
        ]
        has_work = any(may_need_sorting(job, grouping) for grouping in groupings)
        stages += own if has_work else light(own)
    return [*stages, [_sending(log, len(log.rounds))]] if log.name else stages


def _sending(log: Log, number: int) -> Phase:
    return Phase(sent(log, number), send.list_units, send.send_unit, Sent, send.gather).given(log.name, number)
