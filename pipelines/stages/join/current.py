"""`DIR/state/current`: each key's aggregates as the rows that follow the run will get them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.broadcast import unmatched
from recprep.pipelines.stages.join.coverage import coverage, earlier_log, rows_by_hour
from recprep.pipelines.stages.join.results import HOUR
from recprep.pipelines.stages.state.index import STATE
from recprep.transforms.core import arrow
from recprep.transforms.core.views import without_views
from recprep.transforms.keyed.refresh import Refresh
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.lookups import Lookup
from recprep.transforms.plan.joins.rounds import Grouping
from recprep.transforms.plan.serving import StoredRows

_FEW_LATE, _LATE_SHARE = 10, 0.05


def current_time(job: Job, log: Log, refresh: Refresh | None) -> int:
    """That of the values in `current`: the first instant after the input, or the cutoff of the rows that follow it."""
    covered = coverage(job, log)
    if refresh:
        return refresh.served_after(covered.end, covered.is_stated, _ends_midway(job, log, refresh))
    return covered.end + (not covered.is_stated)


def served_before(job: Job, log: Log, refresh: Refresh | None) -> int | None:
    """With `refresh`, the cutoff of the state that the run continues."""
    if not (refresh and (earlier := earlier_log(job, log))):
        return None
    return refresh.served_after(earlier.end, earlier.is_stated, _ends_midway(job, log, refresh))


def _ends_midway(job: Job, log: Log, refresh: Refresh) -> bool:
    """Whether the runs of a log without a window end between two refreshes.

    That shows only afterwards: more than a few late rows lie between the end of the run before and the next refresh.
    """
    if not (earlier := earlier_log(job, log)) or earlier.is_stated:
        return False
    hours, served = rows_by_hour(job, log), replace(refresh, delay=0).served_after(earlier.end, False)
    between = sum(count for hour, count in hours.items() if earlier.end // HOUR <= hour < served // HOUR)
    return between > max(_FEW_LATE, _LATE_SHARE * hours.total())


def served_lookups(log: Log, grouping: Grouping) -> list[Lookup]:
    """The joins whose values a sort writes to `current`, in one folder."""
    if log.name or not any(side.state for side in grouping.sides.values()):
        return []
    return [each for each in log.lookups if each.timed and each.fields and each.measures[0] in grouping.measures]


def current_folder(job: Job, first: Lookup) -> str:
    return job.staged(STATE, "current", quote(f"{first.key}-by-{'+'.join(first.by)}", safe="+"))


def current_times(job: Job) -> dict[str, str]:
    """By each join's key in the config."""
    return {each.key: _time_text(job, grouping) for grouping, lookups in _served(job) for each in lookups}


def write_current_times(job: Job) -> None:
    for grouping, lookups in _served(job):
        path = storage.join(current_folder(job, lookups[0]), "_as_of.txt")
        storage.write(path, f"{_time_text(job, grouping)}\n".encode())


def read_current(job: Job, lookup: Lookup) -> Iterator[StoredRows]:
    """A part for each file, after an empty one."""
    grouping, lookups = next(pair for pair in _served(job) if lookup in pair[1])
    fields = {each.field.name: column for each, column in lookup.aggregates if each.field.name in lookup.fields}
    columns = {name: mine for name, (mine, _) in zip(lookup.by, lookup.keys, strict=True)} | fields
    schema = pa.schema((name, arrow.arrow_type(each.type.dtype, each.type.length)) for name, each in columns.items())
    nothing = unmatched(grouping, ())
    unknown = {name: without_views(nothing[name]).cast(schema.field(name).type) for name in fields}

    def part(table: pa.Table) -> StoredRows:
        whole = {name: table[name].cast(schema.field(name).type).combine_chunks() for name in columns}
        return StoredRows([whole[name] for name in lookup.by], {name: whole[name] for name in fields}, unknown)

    yield part(schema.empty_table())
    for path in sorted(file.path for file in storage.walk(current_folder(job, lookups[0]))):
        if path.endswith(".parquet"):
            yield part(pq.read_table(pa.BufferReader(storage.read(path)), columns=schema.names))


def _served(job: Job) -> Iterator[tuple[Grouping, Sequence[Lookup]]]:
    log = job.plan.logs.get(None)
    for grouping in (grouping for some in log.rounds for grouping in some) if log else ():
        if lookups := served_lookups(job.plan.logs[None], grouping):
            yield grouping, lookups


def _time_text(job: Job, grouping: Grouping) -> str:
    return f"{np.datetime64(current_time(job, job.plan.logs[None], grouping.refresh), 'ms')}Z"
