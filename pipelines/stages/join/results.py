"""What the phases of the joins leave for later ones."""

from collections import Counter
from typing import Any

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.phase import result_of
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.shuffle.regroup import Group, Grouped
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.rounds import Grouping

BROADCAST_BYTES = 64 << 20
MAX_BY_LIST_BYTES = 4 << 30
HOUR = 3_600_000


class Sent(Grouped):
    """It has a group for each side of each sort."""

    times: list[int] = []
    """The `extent` of the rows that were read."""
    hours: Counter[int] = Counter()
    """For a table or a series, the rows in each hour since 1970."""
    tally: Tally = Tally()
    """Counted when a table is published."""


def sent(log: Log, number: int) -> str:
    return f"join-{log.number}-{number}"


def swept(log: Log, number: int) -> str:
    """The phase that finishes with a group of answers for each sort."""
    return f"{sent(log, number)}-swept"


def published(job: Job, table: str) -> Sent:
    log = job.plan.logs[table]
    return result_of(job, sent(log, len(log.rounds)))


def join_figures(job: Job, tally: Tally) -> dict[str, Any]:
    """The manifest's `tables`, `joins` and `late_rows`."""
    tables, joins, late = {}, dict[str, Any](), dict[str, int]()
    for name, log in job.plan.logs.items():
        counted = published(job, name).tally if name else tally
        asked = (lookup for lookup in log.lookups if not (lookup.within and job.plan.scores))
        joins |= {lookup.key: counted.joins.figures(lookup) for lookup in asked}
        late |= {name or "": counted.joins.late} if counted.joins.late else {}
        if name:
            tables[name] = counted.totals(counted.staying)
    return {"tables": tables, "joins": joins, "late_rows": late}


def group_name(grouping: Grouping, side: str) -> str:
    return f"{grouping.name}-{list(grouping.sides).index(side)}"


def table_group(job: Job, grouping: Grouping, side: str) -> Group:
    return published(job, grouping.sides[side].table or "").groups[group_name(grouping, side)]


def is_held_whole(grouping: Grouping, side: str, records: Group) -> bool:
    return grouping.is_by_list or (not grouping.sides[side].timed and records.bytes <= BROADCAST_BYTES)


def broadcast_sides(job: Job, grouping: Grouping) -> list[str]:
    tables = (name for name, side in grouping.sides.items() if side.table)
    return [name for name in tables if is_held_whole(grouping, name, table_group(job, grouping, name))]


def needs_sorting(job: Job, grouping: Grouping) -> bool:
    rest = grouping.without(broadcast_sides(job, grouping))
    return bool(rest.measures or rest.sessionize or rest.unique or rest.core)
