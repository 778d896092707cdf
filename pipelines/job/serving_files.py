"""Writes and checks the files that serve a dataset. The graph needs only the fit, so its export can begin early."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from recprep.pipelines import storage
from recprep.pipelines.report.compose import Stages
from recprep.pipelines.report.sample import Sample
from recprep.pipelines.runners import exporter
from recprep.pipelines.runners.job import Job
from recprep.pipelines.serving import parity
from recprep.pipelines.serving.tables import with_tables
from recprep.pipelines.serving.writing import write_graph, write_steps
from recprep.pipelines.stages.join.reading import read_table
from recprep.pipelines.stages.join.records import keys_of
from recprep.schemas.manifest import Manifest
from recprep.transforms.core import arrow
from recprep.transforms.core.column import Column
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.keyed.by_list import end_to_end
from recprep.transforms.keyed.records import KEY, pack_key
from recprep.transforms.plan.serving import StoredRows

_CHECKED_ROWS = 256


class _Export(NamedTuple):
    columns: Mapping[str, Column]
    wait: Callable[[], dict[str, str]]


def export_ahead(fitted: Any, job: Any) -> Any:
    """A step after the fit, for a job that has an exporter. It passes its element on."""
    with job.attempt.task():
        _begun_early(job)
    return fitted


def checked_rows(job: Job, sample: Sample) -> Sample:
    """The rows on which serving is checked, each with the features that a request must now get.

    They come in another batch than in the job, so a feature that depends on its neighbours is caught too.
    """
    joins = job.plan.serving.joins
    if joins and sample.is_own.any():
        sample = sample.only(sample.is_own)
    sample = sample.thinned(min(_CHECKED_ROWS, (len(sample) + 1) // 2))
    if not joins or (sample.is_own.all() and not any(join.lookup.refresh for join in joins)):
        return sample
    # These rows hold the tables or the state of an earlier day, so they are joined again as the next run would.
    read = dict(sample.read)
    for join in joins:
        asking = Computed(Program({str(at): key for at, (key, _) in enumerate(join.lookup.keys)}), read).columns()
        parts = [asking[str(at)] for at in range(len(asking))]
        parts[0], splits = arrow.flat_values(parts[0])
        places, (keys, rows) = np.full(len(parts[0]), -1), keys_of(parts)
        asked = (each.only(pc.is_in(pack_key(each.keys), keys[KEY])) for each in read_table(job, join))
        table = StoredRows.together(list(asked))
        places[slice(None) if rows is None else rows] = pc.index_in(keys[KEY], pack_key(table.keys)).fill_null(-1)
        for name, each in table.at(places).items():
            read[name] = each if splits is None else end_to_end(each, np.arange(len(each)), splits)
    features = Computed(job.fitted_plan().features, read, serving=True).columns()
    return replace(sample, read=read, stored=features, is_written=np.zeros(len(sample), bool))


def write_serving_files(job: Job, target: str, manifest: Manifest, sample: Sample | None, stages: Stages) -> Manifest:
    """Checks both ways of serving on the sample. Returns the manifest with the graph's arguments."""
    plan = job.fitted_plan()
    with contextlib.nullcontext(job.exporter.folder) if job.exporter else tempfile.TemporaryDirectory() as folder:
        export = _begun_early(job) if job.exporter else _begin(job, folder)
        manifest = manifest.model_copy(update={"serving_inputs": export.wait()})
        stages.end("export graphs")
        wait_for_check = sample and exporter.begin(job.exporter, parity.check_graph, folder, manifest, plan, sample)
        write_steps(plan, export.columns, folder, sample)
        if wait_for_check:
            wait_for_check()
        storage.copy_tree(folder, target)
    return manifest


def _begun_early(job: Job) -> _Export:
    assert job.exporter, "without one, the last task exports"
    return job.shared("export", partial(_begin, job, job.exporter.folder))


def _begin(job: Job, folder: str) -> _Export:
    plan = job.fitted_plan()
    columns = with_tables(plan, [read_table(job, join) for join in plan.serving.joins], folder)
    return _Export(columns, exporter.begin(job.exporter, write_graph, plan, columns, folder))
