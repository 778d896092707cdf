"""`recprep.run` around the pipeline: it holds the folder, launches the graph, and says what went wrong."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import apache_beam as beam

from recprep.pipelines.job import graph
from recprep.pipelines.job.output_folder import OutputFolder
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.job.wiring import OpenJob
from recprep.pipelines.runners.choose import Runner
from recprep.pipelines.runners.exporter import Exporter
from recprep.pipelines.runners.failures import RERUN, DamagedWork, JobFailed, system_error, want_of_memory
from recprep.pipelines.runners.job import Job, Listener
from recprep.schemas.errors import DataError, RecprepError, Unexpected
from recprep.schemas.manifest import Manifest


def run_job(
    spec: JobSpec,
    output: str,
    runner: Runner,
    *,
    overwrite: bool,
    accept: bool = False,
    rows: Any,
    listener: Listener | None,
    exporter: Exporter | None = None,
) -> Manifest:
    """`rows` is None, a PCollection, or a PTransform or function that makes one."""
    files = chain(spec.files, *spec.tables.values())
    states = [spec.earlier.state.folder] if spec.earlier and spec.earlier.state.groups else []
    if spec.earlier_sampler and spec.earlier_sampler.held_out.runs:
        states.append(spec.earlier_sampler.folder)
    runner.check(spec.plan, chain((file.path for file in files), states), output, spec.fits)
    folder = OutputFolder(output)
    with _system_errors(output):
        opened = OpenJob.new(spec, runner.remote)

    def check() -> None:
        opened.check_folder(folder, overwrite)
        runner.check_cluster(opened.job)

    with folder.claim(check) as finished, _system_errors(output):
        if finished and finished[0] == opened.fingerprint():
            return finished[1]
        if not overwrite and (committed := folder.committed_by(opened.identity)):
            return committed
        opened.job.listen(listener)
        opened.job.exporter = exporter
        build = partial(graph.build, job=opened, output=output, overwrite=overwrite, accept=accept, rows=_maker(rows))
        try:
            opened.begin(folder, overwrite)
            folder.await_commit()
            manifest = _run(opened.job, folder, partial(runner.run, opened.job, build, getattr(rows, "pipeline", None)))
        except RecprepError as error:
            if opened.job.has_begun and _is_of_no_use(opened, error):
                folder.discard_work()
            raise
        finally:
            opened.job.release()
        folder.discard_work()
        return manifest


def _is_of_no_use(opened: OpenJob, error: RecprepError) -> bool:
    """Whether no rerun could go on from the job's files. Bad data must change, and then they no longer apply."""
    if isinstance(error, JobFailed | Unexpected):
        return False
    # A server's outage, such as Kafka's, is reported as a `DataError` too.
    served = any(file.source for file in chain(opened.spec.files, *opened.spec.tables.values()))
    bad_data = isinstance(error, DataError) and not served
    return bad_data or isinstance(error, DamagedWork) or not (opened.job.source and opened.job.has_results())


def _maker(rows: Any) -> Callable[[beam.Pipeline], beam.PCollection] | None:
    if isinstance(rows, beam.PCollection):
        return lambda _: rows
    return (lambda pipeline: pipeline | rows) if isinstance(rows, beam.PTransform) else rows


def _run(job: Job, folder: OutputFolder, launch: Callable[[], None]) -> Manifest:
    """Only the commit's journal tells whether the job is done: a runner can be wrong either way."""
    problem: BaseException = JobFailed(f"The runner ended the job before its last step. {RERUN}")
    try:
        launch()
    except BaseException as error:
        problem = error
        with contextlib.suppress(OSError):  # The storage may be what failed.
            problem = job.attempt.failure() or error
            job.attempt.stop(JobFailed("the job has been stopped"))
        if isinstance(error, KeyboardInterrupt):
            raise
        job.attempt.wait_for_tasks()
    finished = folder.finish_interrupted_commit()
    if finished and finished[0] == posixpath.basename(job.attempt.work):
        return finished[1]
    raise problem


@contextlib.contextmanager
def _system_errors(output: str) -> Iterator[None]:
    """Turns a failure of the disk, the network or memory into `JobFailed`."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, RecprepError) and (cause := system_error(error)):
            raise JobFailed(f"{cause.filename or output}: {cause.strerror}. {RERUN}") from error
        if not isinstance(error, RecprepError) and (problem := want_of_memory(error)):
            raise JobFailed(f"{problem}. {RERUN}") from error
        raise
