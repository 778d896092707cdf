"""The rows that statistics describe."""

from collections.abc import Iterator, Sequence

import numpy as np

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.read.cuts import units_of
from recprep.pipelines.stages.read.units import Unit
from recprep.pipelines.stages.rows import check_rows
from recprep.pipelines.stages.state.index import earlier_state
from recprep.transforms.core.coded import AnyColumn
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.plan.passes import checks_without_fit


def fitted_units(job: Job) -> Iterator[Unit]:
    """A row is fitted on by the run that reads it, but a session by the run that ends it."""
    return (unit for unit in units_of(job) if not (unit.resumed and earlier_state(job).fitted_pending))


def train_rows(job: Job, unit: Unit, fields: Sequence[str], stage: str) -> Iterator[tuple[int, dict[str, AnyColumn]]]:
    """The train split before downsampling, less the rows that a feature step will reject whatever the fit."""
    checks = job.shared("checks", lambda: _checks(job))
    for checked in check_rows(job, unit, stage, wanted={*fields, *(checks.inputs if checks else ())}):
        rows = checked.train_rows()
        if checks and len(rows):
            rows = np.delete(rows, list(Computed(checks, checked.chunk.held(list(checks.inputs), rows)).bad_rows))
        if len(rows):
            yield len(rows), checked.chunk.held(fields, rows)


def _checks(job: Job) -> Program | None:
    """Without `ignore_data_errors` such a row fails the job, so there is no need to look for it."""
    program = checks_without_fit(job.plan.computed) if job.plan.config.ignore_data_errors else None
    return program if program and program.outputs else None
