"""The fates that joins and sessions add to those of the row steps."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.pipelines.sources.joined import JoinedChunk
from recprep.pipelines.stages.join.times import settled_times, time_text, too_late_before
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
from recprep.transforms.rows.events import DUPLICATE, LATE, TIME, UNSEEN


def check_log_rows(job: Job, log: Log, unit: Unit, chunk: JoinedChunk, sees_all: bool) -> CheckedRows:
    """The good rows are those that a sort is sent."""
    checked, faults = computed_checks(job, log, unit, chunk, sees_all)
    if sees_all:
        checked.mark(Fate.FILTERED, checked.flag(UNSEEN))
    elif not log.name:
        mark_waiting(job, checked)
    checked.reject_unless_dropped(late_rows(job, log, unit, checked) | faults)
    return checked


def computed_checks(
    job: Job, log: Log, unit: Unit, chunk: JoinedChunk, sees_all: bool
) -> tuple[CheckedRows, dict[int, BadRow]]:
    """The rows' times and verdicts, and their faults, which have not been judged yet."""
    checked = CheckedRows(job.plan, chunk, resumed=bool(unit.resumed))
    mark_duplicates(checked)
    if not len(chunk):
        return checked, {}
    program = job.shared(f"checks {log.number} {sees_all}", lambda: log.checks(sees_all))
    computed = Computed(program, chunk.held(list(program.inputs)))
    checked.take_outputs(computed.arrays())
    return checked, computed.bad_rows


def mark_duplicates(checked: CheckedRows) -> None:
    if isinstance(checked.chunk, JoinedChunk) and DUPLICATE in checked.chunk.joined:
        checked.mark(Fate.DUPLICATES, flags(checked.chunk.joined[DUPLICATE].decoded()))


def late_rows(job: Job, log: Log | None, unit: Unit, checked: CheckedRows) -> dict[int, BadRow]:
    """Marks the rows from before the end of the run before. Gives those that the state no longer has the past of."""
    if not log or unit.resumed or TIME not in checked.outputs or (limit := too_late_before(job, log)) == EARLIEST:
        return {}
    checked.outputs = {**checked.outputs, LATE: checked.flag(TIME) < earlier_state(job).logs[log.name or ""].end}
    detail = (
        f"the row is from before {time_text(limit)}, more than max_lateness behind the run before. If many come so "
        "late, start a new series with a longer one. If that run had times in the future, repeat it with a `<` filter"
    )
    if job.plan.scores:
        detail = (
            f"the row is from before {time_text(limit)}, and the state of --score-from has no earlier past. Score it "
            "from the dataset of an earlier day, or give it the time at which it is scored"
        )
    return dict.fromkeys(np.flatnonzero(checked.flag(TIME) < limit).tolist(), BadRow("too late", log.time, detail))


def mark_waiting(job: Job, checked: CheckedRows) -> None:
    """Marks the input's rows that are pending, or that a session has absorbed or left out.

    A joined value might turn out otherwise for a pending row, so neither a condition on one nor a lacking key counts.
    """
    if settled := settled_times(job):
        checked.goes_on = (checked.flag(TIME) > settled[""]) & ~checked.flag(UNSEEN)
        has_task_due = checked.good() & bool(job.plan.waits_for)
        checked.mark(Fate.PENDING, checked.goes_on & ~has_task_due)
    if isinstance(checked.chunk, JoinedChunk) and CLOSES in checked.chunk.joined:
        closes, is_open = checked.chunk.load([CLOSES, OPEN]).values()
        checked.goes_on = flags(is_open)
        checked.mark(Fate.FILTERED, flags(closes.is_null()))
        checked.mark(Fate.MERGED, ~flags(closes.fill_null(True)))
        checked.mark(Fate.PENDING, checked.goes_on)


def judge_faults(job: Job, unit: Unit, checked: CheckedRows, faults: dict[int, BadRow]) -> None:
    """Rejects the bad rows, which then do not go on to the next run.

    A row that goes on keeps its faults for later if it may yet be left out, or if the next run's joins must see it.
    """
    config, log = job.plan.config, job.plan.logs.get(None)
    if log and faults and checked.goes_on is not None and not config.sessions:
        left_out = checked.flag(FILTERED) | checked.flag(UNLABELLED)
        waits = np.zeros(len(checked.chunk), bool)
        waits[[row for row, bad in faults.items() if not bad.fatal]] = True
        waits &= checked.goes_on & (left_out | (config.keep_state and config.ignore_data_errors))
        if waits.any():
            assert isinstance(checked.chunk, JoinedChunk)
            waits &= check_log_rows(job, log, unit, checked.chunk, sees_all=True).good()
            checked.mark(Fate.PENDING, waits)
            faults = {row: bad for row, bad in faults.items() if not waits[row]}
    checked.reject_unless_dropped(late_rows(job, log, unit, checked) | faults)
    if checked.goes_on is not None:
        checked.goes_on = checked.goes_on & ~checked.has(Fate.DUPLICATES, Fate.REJECTED)


def as_sessions(rows: CheckedRows, chunk: JoinedChunk) -> JoinedChunk:
    """The same chunk with lists in the place of its fields. A session stands where its last row does."""
    lists = {name.removeprefix(LIST): each for name, each in chunk.joined.items() if name.startswith(LIST)}
    ended = Coded(pa.array(rows.flag(TIME), pa.int64()) if len(chunk) else pa.nulls(0), np.arange(len(chunk)))
    return replace(chunk, joined=chunk.joined | lists | {ENDED: ended}, bad_rows=rows.bad_rows)
