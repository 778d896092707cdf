"""Beam's DirectRunner, without its attempt to download Prism."""

import os
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from recprep.pipelines.job.context import Job
from recprep.pipelines.job.failures import RERUN, JobFailed, root_cause, system_error
from recprep.pipelines.job.flags import Flags
from recprep.pipelines.prepared import Prepared
from recprep.schemas.errors import ConfigError, RecprepError


class Local:
    """Threads of this process. They open no port, and none can die without the job failing."""

    local = True

    def __init__(self, flags: Flags, workers: int | None) -> None:
        flags.refuse_unknown()
        if workers is not None and workers < 1:
            raise ConfigError(f"--workers: {workers} is not a number of workers")
        self._options, direct = flags.options, flags.options.view_as(DirectOptions)
        if direct.direct_running_mode != "in_memory":
            raise ConfigError(
                f"--direct_running_mode: {direct.direct_running_mode} listens on every network interface, and hangs "
                "if a worker dies. Leave it out, and set the number of threads with --workers"
            )
        given = direct.direct_num_workers if direct.direct_num_workers > 1 else None
        direct.direct_num_workers = workers or given or _cores()

    def check(self, prepared: Prepared, output: str) -> None:
        """These workers can do whatever the driver can."""

    def run(self, job: Job, build: Callable[[beam.Pipeline, Job], None], pipeline: beam.Pipeline | None = None) -> None:
        pipeline = pipeline or beam.Pipeline(LocalRunner(), self._options)
        pipeline.runner = LocalRunner()
        build(pipeline, job)
        try:
            pipeline.run().wait_until_finish()
        except Exception as error:
            if isinstance(error, RecprepError) or system_error(error):
                raise
            raise JobFailed(f"A worker failed (--verbose shows where): {root_cause(error)}\n{RERUN}") from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRunner(FnApiRunner):
    def _schedule_ready_bundles(self, context: Any) -> None:
        """Beam's watermarks can stall behind a Flatten, which tensorflow-transform's analyzers use.

        In a batch job the first waiting stage, in their topological order, has all its input, so it is started.
        """
        super()._schedule_ready_bundles(context)
        ready, pending = context.queues.ready_inputs, context.queues.watermark_pending_inputs
        if len(ready) or not len(pending):
            return
        waiting = [pending.deque() for _ in range(len(pending))]
        first = min((stage for (stage, _), _ in waiting), key=list(context.stages).index)
        for (stage, watermark), data in waiting:
            if stage == first:
                ready.enque((stage, data))
            else:
                pending.enque(((stage, watermark), data))
