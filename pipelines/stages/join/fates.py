"""The fates that joins and sessions add to those of the row steps."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.checked import MERGED, PENDING, CheckedRows
from recprep.pipelines.sources.joined import JoinedChunk
from recprep.pipelines.stages.join.times import last_settled_time, time_text, too_late_before
from recprep.pipelines.stages.read.units import Unit
from recprep.pipelines.stages.state.index import earlier_state
from recprep.schemas.errors import BadRow
from recprep.transforms.core.coded import Coded
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.step import FILTERED, UNLABELLED
from recprep.transforms.keyed.measures import flags
from recprep.transforms.keyed.records import EARLIEST
from recprep.transforms.keyed.sessions import CLOSES, ENDED, LIST, OPEN
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.rows.events import LATE, TIME, UNSEEN


def check_log_rows(job: Job, log: Log, unit: Unit, chunk: JoinedChunk, sees_all: bool) -> CheckedRows:
    """The good rows are those that a sort is sent."""
    program = job.shared(f"checks {log.number} {sees_all}", lambda: log.checks(sees_all))
    checked, outputs, faults = CheckedRows(job.plan, chunk), {}, {}
    if len(chunk):
        computed = Computed(program, chunk.held(list(program.inputs)))
        outputs, faults = computed.arrays(), computed.bad_rows
    checked.outputs = outputs | ({FILTERED: outputs[UNSEEN]} if sees_all and UNSEEN in outputs else {})
    if not (sees_all or log.name):
        add_fates(job, checked)
    checked.reject_unless_dropped(late_rows(job, log, unit, checked) | faults)
    return checked


def late_rows(job: Job, log: Log | None, unit: Unit, checked: CheckedRows) -> dict[int, BadRow]:
    """Marks the rows from before the end of the run before. Gives those that the state no longer has the past of."""
    if not log or unit.resumed or TIME not in checked.outputs or (limit := too_late_before(job, log)) == EARLIEST:
        return {}
    checked.outputs = {**checked.outputs, LATE: checked.flag(TIME) < earlier_state(job).logs[log.name or ""].end}
    detail = (
        f"the row is from before {time_text(limit)}, more than max_lateness behind the run before. If many come so "
        "late, start a new series with a longer one. If that run had times in the future, repeat it with a `<` filter"
    )
    return dict.fromkeys(np.flatnonzero(checked.flag(TIME) < limit).tolist(), BadRow("too late", log.time, detail))


def add_fates(job: Job, checked: CheckedRows) -> None:
    """Marks the input's rows that are pending, or that a session has absorbed or left out.

    A joined value might turn out otherwise for a pending row, so neither a condition on one nor a lacking key counts.
    """
    fates = {}
    if (last := last_settled_time(job)) is not None:
        fates[PENDING] = (checked.flag(TIME) > last) & ~checked.flag(UNSEEN)
        fates[FILTERED] = checked.flag(FILTERED) & ~fates[PENDING]
        fates[UNLABELLED] = checked.flag(UNLABELLED) & ~fates[PENDING] & ~fates[FILTERED]
    if isinstance(checked.chunk, JoinedChunk) and CLOSES in checked.chunk.joined:
        closes, is_open = checked.chunk.load([CLOSES, OPEN]).values()
        absorbed, fates[PENDING] = ~flags(closes.fill_null(True)), flags(is_open)
        fates[MERGED] = absorbed & ~fates[PENDING]
        fates[FILTERED] = (checked.flag(FILTERED) | flags(closes.is_null())) & ~absorbed
    checked.outputs = {**checked.outputs, **fates}


def due_faults(
    job: Job, unit: Unit, checked: CheckedRows, faults: dict[int, BadRow], left_out: np.ndarray
) -> dict[int, BadRow]:
    """The faults that count now.

    A pending row's do not if it would be `left_out` as things stand, or if the next run's joins must still see it.
    """
    config = job.plan.config
    waits = checked.flag(PENDING) & (left_out | (config.keep_state and config.ignore_data_errors))
    if config.sessions or not waits[list(faults)].any():
        return faults
    assert isinstance(checked.chunk, JoinedChunk)
    waits &= check_log_rows(job, job.plan.logs[None], unit, checked.chunk, sees_all=True).good()
    return {row: bad for row, bad in faults.items() if bad.fatal or not waits[row]}


def as_sessions(rows: CheckedRows, chunk: JoinedChunk) -> JoinedChunk:
    """The same chunk with lists in the place of its fields. A session stands where its last row does."""
    lists = {name.removeprefix(LIST): each for name, each in chunk.joined.items() if name.startswith(LIST)}
    ended = Coded(pa.array(rows.flag(TIME), pa.int64()) if len(chunk) else pa.nulls(0), np.arange(len(chunk)))
    return replace(chunk, joined=chunk.joined | lists | {ENDED: ended}, bad_rows=rows.bad_rows)
