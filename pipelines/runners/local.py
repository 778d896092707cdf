"""Beam's DirectRunner, without its attempt to download Prism."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions

from recprep.pipelines.runners import machine, processes
from recprep.pipelines.runners.beam_internals import LocalRunner
from recprep.pipelines.runners.failures import RERUN, JobFailed, root_cause, system_error, want_of_memory
from recprep.pipelines.runners.flags import Flags
from recprep.pipelines.runners.job import Job
from recprep.pipelines.runners.user_modules import functions_in, imports_of
from recprep.schemas.errors import ConfigError, RecprepError
from recprep.transforms.plan import Plan

_MOST_THREADS = 4  # On narrow rows a worker holds the GIL for a fifth of its time.
_PROCESS_BYTES = 2 << 30
_LEAST_BYTES = 1 << 30  # A smaller job is over before processes repay their imports.
_LEAST_SERIAL_BYTES = 64 << 20  # The same, for inputs whose client holds the GIL.


class Local:
    """Threads of this process, which may hand their tasks to processes. Neither opens a port."""

    remote = False

    def __init__(self, flags: Flags, workers: int | None) -> None:
        flags.refuse_unknown()
        if workers is not None and workers < 1:
            raise ConfigError(f"--workers: {workers} is not a number of workers")
        direct = flags.options.view_as(DirectOptions)
        self._options, self._mode = flags.options, direct.direct_running_mode
        self._workers = workers or (direct.direct_num_workers if direct.direct_num_workers > 1 else machine.cores())

    def check(self, plan: Plan, inputs: Iterable[str], output: str, fits: bool) -> None:
        if self._mode == "multi_processing" and not _importable(plan):
            raise ConfigError("--direct_running_mode: other processes cannot import from __main__; use a file.py")

    def check_cluster(self, job: Job) -> None:
        """There is none."""

    def run(self, job: Job, build: Callable[[beam.Pipeline], None], pipeline: beam.Pipeline | None = None) -> None:
        pipeline = pipeline or beam.Pipeline(LocalRunner(), self._options)
        pipeline.runner = LocalRunner()
        job.lanes = range(self._workers)
        build(pipeline)
        direct, count = pipeline.options.view_as(DirectOptions), self._processes(job)
        given = direct.direct_running_mode, direct.direct_num_workers
        # With no mode, Beam runs bundles in threads of this process. Its named modes open ports, or warn of that.
        direct.direct_running_mode, direct.direct_num_workers = None, self._workers
        try:
            job.flusher = ThreadPoolExecutor(self._workers)
            with job.flusher, processes.started(job, count) if count else contextlib.nullcontext():
                pipeline.run().wait_until_finish()
        except Exception as error:
            if isinstance(error, RecprepError) or system_error(error) or want_of_memory(error):
                raise
            raise JobFailed(f"A worker failed (--verbose shows where): {root_cause(error)}\n{RERUN}") from error
        finally:
            job.flusher = None
            direct.direct_running_mode, direct.direct_num_workers = given

    def _processes(self, job: Job) -> int:
        if self._mode != "in_memory":
            return self._workers if self._mode == "multi_processing" else 0
        count = min(self._workers, machine.memory() // _PROCESS_BYTES)
        inputs = [(job.source, job.input_bytes), *((table.source, table.size) for table in job.tables.values())]
        serial = sum(size for source, size in inputs if source and source.holds_gil) >= _LEAST_SERIAL_BYTES
        crowded = count > _MOST_THREADS and job.input_bytes >= _LEAST_BYTES
        return count if (crowded or (serial and count > 1)) and _suits_processes(job.plan) else 0


def _importable(plan: Plan) -> bool:
    return not any(function.name.startswith("__main__:") for function in functions_in(plan))


def _suits_processes(plan: Plan) -> bool:
    """A new process would import a user's module afresh, without what the caller has set in it."""
    own = [function for function in functions_in(plan) if not function.name.startswith(("tf:", "tf."))]
    stand_alone = all(function.source is not None and not imports_of(function).sources for function in own)
    return stand_alone and not multiprocessing.current_process().daemon
