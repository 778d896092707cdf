"""The main pass over the units: row steps on every row, feature steps on the rows that stay, and out."""

import contextlib
from collections.abc import Iterator, Mapping

import apache_beam as beam
import numpy as np
import pyarrow as pa

from recprep.pipelines.report.observe import Observer
from recprep.pipelines.runners.job import Job, WroteShards
from recprep.pipelines.sources.checked import CheckedRows
from recprep.pipelines.stages.join.times import label_ends
from recprep.pipelines.stages.phase import Phase, result_of
from recprep.pipelines.stages.read.rejects import write_rejects
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.read.units import READ, Unit, units_of
from recprep.pipelines.stages.read.verdict import check_totals
from recprep.pipelines.stages.rows import check_rows
from recprep.pipelines.stages.sampler.stage import write_sampler
from recprep.pipelines.stages.shuffle.regroup import Group, Grouped
from recprep.pipelines.stages.shuffle.runs import Run, RunWriter
from recprep.pipelines.stages.state.index import PENDING_ROWS, STATE
from recprep.pipelines.stages.state.pending import pending_rows
from recprep.pipelines.stages.write import sinks
from recprep.schemas.features import Schema
from recprep.schemas.manifest import Shard
from recprep.transforms.core.coded import AnyColumn
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import ORDER, SAMPLED_OUT, SPLIT

TRANSFORM = "transform"


class TransformedUnit(WroteShards):
    tally: Tally
    runs: dict[str, list[Run]] = {}
    pending: list[Run] = []


class Transformed(Grouped):
    """Each split is either in `shards` already, or a group of runs."""

    tally: Tally
    shards: dict[str, list[Shard]] = {}
    pending: Group = Group()


@beam.ptransform_fn
def TransformUnits(fitted: beam.PCollection, job: Job) -> beam.PCollection:
    return fitted | Phase(job, TRANSFORM, _tasks, _work, _gather)


def _tasks(job: Job) -> Iterator[Unit | None]:
    """None stands for the negative sampler's tables, which need the fit but no rows."""
    yield from [None] if job.plan.sampler else []
    yield from units_of(job)


def _work(job: Job, unit: Unit | None) -> TransformedUnit | None:
    if unit:
        return _transform(job, unit)
    write_sampler(job)
    return None


def _gather(job: Job, results: Iterator[TransformedUnit | None]) -> Transformed:
    whole = Transformed(tally=result_of(job, READ).tally.model_copy(deep=True))
    for unit in filter(None, results):
        whole.tally.add(unit.tally)
        whole.pending.add(unit.pending)
        for split, shards in unit.shards.items():
            whole.shards.setdefault(split, []).extend(shards)
        for split, runs in unit.runs.items():
            whole.add_runs(split, runs)
    whole.tally.joins.complete_until = label_ends(job)
    files = (unit.pieces[0].file for unit in units_of(job) if not unit.resumed)
    check_totals(whole.tally, job, lambda: job.source.names(next(files)) if job.source else [])
    return whole


def _transform(job: Job, unit: Unit) -> TransformedUnit:
    plan, result = job.fitted_plan(), TransformedUnit(tally=Tally())
    observer = Observer(plan, job.path("samples"), unit.name, unit.size, result_of(job, READ).size)
    features, schema, output = plan.computed, plan.schema, plan.config.output
    loaded = list(dict.fromkeys([*features.inputs, *plan.serving.sources]))  # The sample needs a stored table's key.
    pending = RunWriter(job.staged(STATE, PENDING_ROWS, unit.name), durable=True)
    with contextlib.ExitStack() as stack:
        add_rejects = stack.enter_context(write_rejects(job, unit.name))
        outlets = {
            split: RunWriter(job.path("runs", split, unit.name))
            if sinks.needs_runs(output, split)
            else stack.enter_context(sinks.ShardSink(job.path("shards", split, unit.name), schema, output))
            for split in plan.splits
        }
        for checked in check_rows(job, unit, TRANSFORM, last=True):
            rows = np.flatnonzero(checked.good() & ~checked.flag(SAMPLED_OUT))
            if len(rows):
                read = checked.chunk.held(loaded, rows)
                finished = _finish_rows(checked, rows, read, features, schema)
                splits = np.where(checked.good()[rows], checked.flag(SPLIT)[rows], -1)
                observer.sample(checked, read, finished, splits)
                for number, split in enumerate(plan.splits):
                    if count := np.count_nonzero(chosen := splits == number):
                        part = finished if count == len(rows) else finished.filter(chosen)
                        unordered = sinks.order_of(output, split) == "input" and ORDER in part.schema.names
                        outlets[split].add(part.drop_columns(ORDER) if unordered else part)
            add_rejects(result.tally.reject(checked.chunk, checked.bad_rows))
            result.tally.count(checked, plan.logs.get(None))
            observer.count(checked)
            for waiting in pending_rows(job, checked):
                pending.add(waiting)
        for split, outlet in outlets.items():
            if isinstance(outlet, RunWriter):
                result.runs[split] = outlet.finish()
            else:
                result.shards[split] = outlet.finish()
    result.tally.observed, result.pending = observer.finish(), pending.finish()
    return result


def _finish_rows(
    checked: CheckedRows, rows: np.ndarray, read: Mapping[str, AnyColumn], features: Program, schema: Schema
) -> pa.RecordBatch:
    """The stored columns of `rows`, and their `ORDER` if the plan has one."""
    computed = Computed(features, read)
    checked.reject({int(rows[row]): bad for row, bad in computed.bad_rows.items()})
    outputs = computed.columns()
    columns = {name: outputs[name] for name in schema.columns if name in outputs}
    names = [name for name in (*schema.columns, ORDER) if name not in columns and name in checked.outputs]
    of_rows = pa.record_batch([checked.column(name) for name in names], names)
    if names and len(rows) < len(of_rows):
        of_rows = of_rows.take(rows)
    return pa.record_batch(columns | dict(zip(names, of_rows.columns, strict=True)))
