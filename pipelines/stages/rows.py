"""Reading a unit and deciding each row's fate: the part that every pass over the data shares."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.sources.checked import CheckedRows
from recprep.pipelines.sources.files.identity import identified
from recprep.pipelines.sources.joined import part_of
from recprep.pipelines.stages.join.attach import attach
from recprep.pipelines.stages.join.fates import as_sessions, check_log_rows, judge_faults, mark_duplicates, mark_waiting
from recprep.pipelines.stages.join.series_columns import tell_known_tasks, tell_origin
from recprep.pipelines.stages.read.chunks import read_unit
from recprep.pipelines.stages.read.guards import RejectBudget
from recprep.pipelines.stages.read.units import Unit, input_units
from recprep.schemas.errors import BadRow
from recprep.schemas.sampler import ITEM_KEY, USER_KEY
from recprep.transforms.core import hashing
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import FILE, ORDER, ORDINAL, SPLIT
from recprep.transforms.plan import Plan
from recprep.transforms.rows.events import UNSEEN


def check_rows(
    job: Job, unit: Unit, stage: str, last: bool = False, wanted: Collection[str] | None = None
) -> Iterator[CheckedRows]:
    """`last` is true in the job's last pass. One that names the columns it `wanted` may get no others."""
    program = job.plan.rows if wanted is None else job.shared("fates", lambda: _without_orders(job.plan))
    needed = None if wanted is None or unit.resumed else _needed(job, {*wanted, *program.inputs})
    size = input_units(job).size
    budget = job.shared(f"{stage} budget", lambda: RejectBudget(job.plan.config.max_rejected_fraction, size))
    fields = [name for name in program.inputs if name not in (FILE, ORDINAL, SPLIT)]
    files = [piece.file for piece in unit.pieces]
    identifies = FILE in program.inputs or job.plan.config.keep_state
    files = storage.each_brief(identified, files) if identifies and not unit.resumed else files
    keys = np.array([hashing.hash_text(file.identity) for file in files], np.int64)
    splits = np.array([job.plan.splits.index(file.split) if file.split else 0 for file in files], np.int64)
    for checked in _joined(job, unit, last, needed):
        chunk, faults = checked.chunk, dict[int, BadRow]()
        if len(chunk):
            resumed = unit.resumed and chunk.load([FILE, ORDINAL, SPLIT])
            checked.identity = resumed or _origin_columns(chunk, keys, splits)
            computed = Computed(program, {**chunk.held(fields), **checked.identity})
            checked.take_outputs(computed.arrays())
            faults = computed.bad_rows
        mark_duplicates(checked)
        mark_waiting(job, checked)
        judge_faults(job, unit, checked, faults)
        yield checked
        budget.spend(chunk, checked.bad_rows)
        job.advance(stage, size, chunk.input_bytes, len(chunk))


def _without_orders(plan: Plan) -> Program:
    """The row steps but for the hashes that only writing needs. Where bad rows are set aside, any step may find one."""
    if plan.config.ignore_data_errors:
        return plan.rows
    return plan.rows.only(name for name in plan.rows.columns if name not in (ORDER, ITEM_KEY, USER_KEY))


def _needed(job: Job, wanted: set[str]) -> set[str] | None:
    """With the columns that the joins go by. None stands for all, as sessions need them."""
    if not (log := job.plan.logs.get(None)):
        return wanted
    return None if job.plan.config.sessions else wanted | job.shared("inputs of the joins", lambda: log.inputs)


def _joined(job: Job, unit: Unit, last: bool, needed: set[str] | None) -> Iterator[CheckedRows]:
    """Each chunk with its joined columns, and what is known of its rows from before they became sessions."""
    fields = None
    if job.source and needed is not None:
        fields = {name: field for name, field in job.source.fields.items() if name in needed}
    chunks = read_unit(job, unit, last, fields)
    if not (log := job.plan.logs.get(None)):
        for chunk in chunks:
            if job.plan.config.keep_state:
                tell_origin(job, unit, chunk := part_of(chunk, 0, len(chunk), 0))
            yield CheckedRows(job.plan, chunk, resumed=bool(unit.resumed))
        return
    for chunk in attach(job, log, len(log.rounds), unit, chunks, needed):
        tell_known_tasks(job, log, chunk)
        checked = CheckedRows(job.plan, chunk, resumed=bool(unit.resumed))
        if job.plan.config.sessions:
            rows = check_log_rows(job, log, unit, chunk, sees_all=False)
            checked.chunk, checked.unmerged = as_sessions(rows, chunk), chunk
            checked.outputs = {UNSEEN: rows.flag(UNSEEN)}
        yield checked


def _origin_columns(chunk: Chunk, keys: np.ndarray, splits: np.ndarray) -> dict[str, pa.Array]:
    file, ordinal = chunk.origins.file, chunk.origins.ordinal.astype(np.int64)
    return {FILE: pa.array(keys[file]), ORDINAL: pa.array(ordinal), SPLIT: pa.array(splits[file])}
