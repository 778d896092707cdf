"""What the phases of the joins leave for later ones."""

from collections import Counter
from typing import Any, Self

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.phase import result_of
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.shuffle.group import Group, Grouped
from recprep.pipelines.stages.shuffle.regroup import EXPANSION
from recprep.transforms.keyed.extent import extent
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

    def add(self, later: Self) -> None:
        super().add(later)
        self.times = extent(self.times)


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


def is_held_whole(job: Job, grouping: Grouping, side: str, records: Group) -> bool:
    is_small = not grouping.sides[side].timed and records.bytes <= BROADCAST_BYTES
    return is_small or _is_surely_held(job, grouping, side)


def _is_surely_held(job: Job, grouping: Grouping, side: str) -> bool:
    """As far as is known before any row is read."""
    table = grouping.sides[side].table or ""
    is_tiny = job.tables[table].size * EXPANSION < BROADCAST_BYTES and not job.plan.logs[table].lookups
    return grouping.is_by_list or (is_tiny and not grouping.sides[side].timed)


def broadcast_sides(job: Job, grouping: Grouping) -> list[str]:
    return [
        name for name in _table_sides(grouping) if is_held_whole(job, grouping, name, table_group(job, grouping, name))
    ]


def needs_sorting(job: Job, grouping: Grouping) -> bool:
    return _sorts(grouping.without(broadcast_sides(job, grouping)))


def may_need_sorting(job: Job, grouping: Grouping) -> bool:
    return _sorts(grouping.without([name for name in _table_sides(grouping) if _is_surely_held(job, grouping, name)]))


def _table_sides(grouping: Grouping) -> list[str]:
    return [name for name, side in grouping.sides.items() if side.table]


def _sorts(grouping: Grouping) -> bool:
    return bool(grouping.measures or grouping.sessionize or grouping.unique or grouping.core)
