"""The columns by which a job tells the row steps what only it knows of each row: see `transforms.rows.series`."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.joined import JoinedChunk
from recprep.pipelines.stages.join.coverage import coverage
from recprep.pipelines.stages.join.records import ColumnReader, place_of
from recprep.pipelines.stages.join.times import task_settled_time
from recprep.pipelines.stages.read.cuts import units_of
from recprep.pipelines.stages.read.units import Unit
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import Coded
from recprep.transforms.keyed.records import PLACE
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.rows.events import OUTSIDE_CORE, TIME
from recprep.transforms.rows.series import IS_OWN, KEPT_SPLIT, covered_column, known_column, open_column


def tell_origin(job: Job, unit: Unit, chunk: JoinedChunk) -> None:
    """A resumed row brings its split and its open tasks from the state. No row is outside the core until its sort."""
    if job.plan.config.preprocess.k_core:
        chunk.joined[OUTSIDE_CORE] = _flags(np.zeros(len(chunk), bool))
    if job.plan.config.groups and job.plan.logs:
        chunk.joined[PLACE] = _places(job, chunk)
    if job.plan.config.keep_state or job.plan.waits_for:
        chunk.joined[IS_OWN] = _flags(np.full(len(chunk), not unit.resumed))
    if not unit.resumed and IS_OWN in chunk.joined:
        chunk.joined[KEPT_SPLIT] = Coded(pa.nulls(1, pa.int64()), np.zeros(len(chunk), np.uint16))
        chunk.joined |= {open_column(task): chunk.joined[IS_OWN] for task in job.plan.waits_for}


def tell_coverage(job: Job, log: Log, chunk: JoinedChunk, answered: Iterable[str]) -> None:
    """For the labels that are among the columns which have just been `answered`."""
    for label in (each for each in log.labels if each.matched in answered):
        covered = coverage(job, job.plan.logs[label.table])
        times = _times(job, log, chunk) if covered.gaps or job.plan.scores else np.zeros(len(chunk), np.int64)
        is_covered = covered.covers(times, label.within or 0)
        if job.plan.scores:  # No row waits in such a job, so a label that the table cannot tell yet must be missing.
            is_covered &= times + (label.within or 0) <= covered.complete
        chunk.joined[covered_column(label.key)] = _flags(is_covered)


def tell_known_tasks(job: Job, log: Log, chunk: JoinedChunk) -> None:
    if job.plan.waits_for:
        times = _times(job, log, chunk)
        for task in job.plan.waits_for:
            chunk.joined[known_column(task)] = _flags(times <= task_settled_time(job, task))


def _places(job: Job, chunk: JoinedChunk) -> Coded:
    """The units lie evenly apart, so that rows which are sorted by these numbers can be dealt to even shards."""
    units = job.shared("unit count", lambda: sum(1 for _ in units_of(job)))
    (unit, first), rows = place_of(chunk.position), np.arange(len(chunk))
    return Coded(pa.array(unit * (2**62 // units) + first + rows), rows)


def _times(job: Job, log: Log, chunk: JoinedChunk) -> np.ndarray:
    """A row that lacks one is bad, whatever it is told."""
    if not len(chunk):
        return np.empty(0, np.int64)
    read = job.shared("times", lambda: ColumnReader({TIME: log.verdicts[TIME].inputs[0]}))
    return arrow.numbers(read(chunk)[TIME].fill_null(0))


def _flags(values: np.ndarray) -> Coded:
    return Coded(pa.array([False, True]), values.astype(np.uint16))
