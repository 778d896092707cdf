"""The main pass over the units: row steps on every row, feature steps on the rows that stay, and out."""

import contextlib
import json
from collections.abc import Iterator

import apache_beam as beam
import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.dataset.used_ids import USED_IDS
from recprep.pipelines.report.observe import FinishedRows, Observer
from recprep.pipelines.runners.job import Job, WroteShards
from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.pipelines.stages.fit.earlier import earlier_manifest
from recprep.pipelines.stages.fit.used_ids import PackedIds, UsedIds
from recprep.pipelines.stages.join.current import current_times
from recprep.pipelines.stages.join.results import swept
from recprep.pipelines.stages.join.times import label_ends
from recprep.pipelines.stages.phase import InTurn, Phase, result_of
from recprep.pipelines.stages.read.cuts import units_of
from recprep.pipelines.stages.read.rejects import write_rejects
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.read.units import Unit, input_units, listed_groups
from recprep.pipelines.stages.read.verdict import check_totals
from recprep.pipelines.stages.rows import check_rows
from recprep.pipelines.stages.sampler.of_rows import RowCollector
from recprep.pipelines.stages.sampler.stage import reading_tables
from recprep.pipelines.stages.shuffle.group import Group, Grouped
from recprep.pipelines.stages.shuffle.regroup import discard_groups
from recprep.pipelines.stages.shuffle.runs import RunWriter
from recprep.pipelines.stages.state.index import PENDING_ROWS, STATE, earlier_state
from recprep.pipelines.stages.state.pending import pending_rows
from recprep.pipelines.stages.write import sinks
from recprep.schemas.errors import BadRow
from recprep.schemas.features import Schema
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.step import ORDER, SPLIT
from recprep.transforms.plan import Plan

TRANSFORM = "transform"


class Transformed(Grouped, WroteShards):
    """Each split is either in `shards` already, or a group of runs."""

    tally: Tally = Tally()
    pending: Group = Group()
    used_ids: PackedIds = PackedIds()
    for_sampler: Grouped = Grouped()


@beam.ptransform_fn
def TransformUnits(fitted: beam.PCollection, job: Job) -> beam.PCollection:
    transforming = Phase(TRANSFORM, _units, _transform, Transformed, _gather)
    return fitted | InTurn(job, [[transforming, *reading_tables(job, TRANSFORM)]])


def _units(job: Job) -> Iterator[Unit]:
    return (unit for unit in units_of(job) if not (unit.resumed and job.plan.scores))


def _gather(job: Job, total: Transformed) -> Transformed:
    whole = Transformed(tally=input_units(job).tally.model_copy(deep=True))
    whole.add(total)
    if whole.used_ids.by_entry:
        storage.write(job.staged(USED_IDS), json.dumps(whole.used_ids.by_entry).encode())
    if (log := job.plan.logs.get(None)) and not job.plan.scores:
        whole.tally.joins.complete_until, whole.tally.joins.as_of = label_ends(job), current_times(job)
        sweeps = (result_of(job, swept(log, number)) for number in range(len(log.rounds)))
        whole.tally.joins.changed = {key: count for each in sweeps for key, count in each.changed.items()}
    check_totals(whole.tally, job, lambda: job.source.names(next(listed_groups(job))[0]) if job.source else [])
    for number in range(len(log.rounds) if log else 0):
        discard_groups(job, swept(job.plan.logs[None], number))
    return whole.model_copy(update={"used_ids": PackedIds()})


def _transform(job: Job, unit: Unit) -> Transformed:
    plan, result = job.fitted_plan(), Transformed()
    observer, used, collector = _observer(job, unit), UsedIds(plan), RowCollector(job, unit.name)
    schema, output = plan.schema, plan.config.output
    pending = RunWriter(job.staged(STATE, PENDING_ROWS, unit.name), durable=True)
    with contextlib.ExitStack() as stack:
        add_rejects = stack.enter_context(write_rejects(job, unit.name))
        outlets = {
            split: sinks.RunSink(job.path("runs", split, unit.name), plan)
            if sinks.needs_runs(plan.config, split)
            else stack.enter_context(sinks.ShardSink(job.path("shards", split, unit.name), schema, output))
            for split in plan.splits
        }
        for checked in check_rows(job, unit, TRANSFORM, last=True):
            written = None
            if len(rows := np.flatnonzero(checked.has(Fate.WRITTEN))):
                written, faults = _finish_rows(plan, schema, checked, rows)
                checked.reject(faults)
                used.add(written.stored)
                splits = np.where(written.is_good, checked.flag(SPLIT)[rows], -1)
                for number, split in enumerate(plan.splits):
                    if count := np.count_nonzero(chosen := splits == number):
                        part = written.stored if count == len(rows) else written.stored.filter(chosen)
                        unordered = sinks.order_of(plan.config, split) == "input" and ORDER in part.schema.names
                        outlets[split].add(part.drop_columns(ORDER) if unordered else part)
            used.add_pending(checked)
            collector.add(checked)
            if observer.wants_sample(checked):
                _sample(plan, schema, observer, checked, written)
            add_rejects(result.tally.reject(checked.chunk, checked.bad_rows))
            result.tally.count(checked, plan.logs.get(None))
            observer.count(checked)
            for waiting in pending_rows(job, checked):
                pending.add(waiting)
        for split, outlet in outlets.items():
            if isinstance(outlet, sinks.RunSink):
                result.groups[split] = outlet.finish()
            else:
                result.shards[split] = outlet.finish()
    result.tally.observed, result.pending, result.used_ids = (
        observer.finish(),
        Group.of(pending.finish()),
        used.packed(),
    )
    result.for_sampler = collector.finish()
    return result


def _observer(job: Job, unit: Unit) -> Observer:
    """The resumed rows have the share of the sample that they had of their own run, or else one like today's rows."""
    total, earlier = input_units(job).size, earlier_manifest(job)
    resumed = earlier_state(job).groups.get(PENDING_ROWS, Group()).rows
    row_bytes = max(total, 1) / max(resumed, earlier.rows.read if earlier else 0, 1)
    return Observer(job.fitted_plan(), job.path("samples"), unit.name, unit.size, total, row_bytes)


def _sample(plan: Plan, schema: Schema, observer: Observer, checked: CheckedRows, written: FinishedRows | None) -> None:
    """The rows that wait for their labels are sampled too, since the written ones may be a week older."""
    awaited, parts = np.flatnonzero(checked.awaited()), []
    among = len(awaited) + (len(written.rows) if written else 0)
    if written:
        parts.append((written, len(written.rows) / among))
    if len(awaited):
        drawn, _ = _finish_rows(plan, schema, checked, observer.draw(awaited, among))
        parts.append((drawn, len(awaited) / among))
    observer.sample(checked, parts)


def _finish_rows(
    plan: Plan, schema: Schema, checked: CheckedRows, rows: np.ndarray
) -> tuple[FinishedRows, dict[int, BadRow]]:
    """The stored columns of `rows`, with their `ORDER` if the plan has one; and their faults, by row of the chunk."""
    # The sample needs a stored table's key.
    read = checked.chunk.held(list(dict.fromkeys([*plan.computed.inputs, *plan.serving.sources])), rows)
    computed = Computed(plan.computed, read)
    outputs, is_good = computed.columns(), np.ones(len(rows), bool)
    is_good[list(computed.bad_rows)] = False
    columns = {name: outputs[name] for name in schema.columns if name in outputs}
    names = [name for name in (*schema.columns, ORDER) if name not in columns and name in checked.outputs]
    of_rows = pa.record_batch([checked.column(name) for name in names], names)
    if names and len(rows) < len(of_rows):
        of_rows = of_rows.take(rows)
    stored = pa.record_batch(columns | dict(zip(names, of_rows.columns, strict=True)))
    return FinishedRows(rows, read, stored, is_good), {int(rows[row]): bad for row, bad in computed.bad_rows.items()}
