"""Writes and checks the files that serve a dataset. The graph needs only the fit, so its export can begin early."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from recprep.pipelines import storage
from recprep.pipelines.report.compose import Stages
from recprep.pipelines.report.sample import Sample
from recprep.pipelines.runners import exporter
from recprep.pipelines.runners.job import Job
from recprep.pipelines.serving import parity
from recprep.pipelines.serving.writing import served_columns, write_graph, write_steps
from recprep.pipelines.stages.join.reading import read_table
from recprep.schemas.manifest import Manifest
from recprep.transforms.core.column import Column


class _Export(NamedTuple):
    columns: Mapping[str, Column]
    wait: Callable[[], dict[str, str]]


def export_ahead(fitted: Any, job: Any) -> Any:
    """A step after the fit, for a job that has an exporter. It passes its element on."""
    with job.attempt.task():
        _begun_early(job)
    return fitted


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
    columns = served_columns(plan, partial(read_table, job))
    return _Export(columns, exporter.begin(job.exporter, write_graph, plan, columns, folder))
