"""A job's rows after the joins, as Arrow batches for a user's own transforms."""

from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.phase import InTurn, Phase
from recprep.pipelines.stages.read.batches import for_users
from recprep.pipelines.stages.read.cuts import units_of
from recprep.pipelines.stages.read.rejects import write_rejects
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.read.units import Unit, input_units
from recprep.pipelines.stages.read.verdict import check_totals
from recprep.pipelines.stages.rows import check_rows
from recprep.pipelines.stages.sums import Sum


class Counted(Sum):
    tally: Tally = Tally()


@beam.ptransform_fn
def JoinedBatches(joined: beam.PCollection, job: Job) -> beam.PCollection:
    """No row is given out before the totals have been checked."""
    return (
        joined
        | "Count" >> InTurn(job, [[Phase("count", units_of, _count, Counted, _check)]])
        | "List units" >> beam.FlatMap(_list, job).with_output_types(tuple[int, object])
        | "Spread" >> beam.GroupByKey()
        | "Read" >> beam.FlatMap(_batches, job)
    )


def _count(job: Job, unit: Unit) -> Counted:
    tally = Tally()
    with write_rejects(job, unit.name) as add_rejects:
        for checked in check_rows(job, unit, "count"):
            add_rejects(tally.reject(checked.chunk, checked.bad_rows))
            tally.count(checked, job.plan.logs.get(None))
    return Counted(tally=tally)


def _check(job: Job, total: Counted) -> None:
    whole = input_units(job).tally.model_copy(deep=True)
    whole.add(total.tally)
    check_totals(whole, job, list)


def _list(_: Any, job: Any) -> Any:
    return enumerate(units_of(job))


def _batches(grouped: Any, job: Any) -> Any:
    _, (unit,) = grouped
    for checked in check_rows(job, unit, "join"):
        if len(rows := np.flatnonzero(checked.good())):
            columns = checked.chunk.load(list(job.plan.fields), rows)
            yield pa.record_batch({name: for_users(each, job.plan.fields[name]) for name, each in columns.items()})
