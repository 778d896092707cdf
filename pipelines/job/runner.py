"""Choosing and starting a Beam runner."""

import os
from collections.abc import Callable, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions, TypeOptions

from recprep.pipelines.job.context import Job
from recprep.pipelines.job.local_runner import LocalRunner
from recprep.schemas.errors import ConfigError


class Runner:
    """Beam's options, checked before anything is written."""

    def __init__(self, flags: Sequence[str] | PipelineOptions, workers: int | None) -> None:
        if workers is not None and workers < 1:
            raise ConfigError(f"--workers: {workers} is not a number of workers")
        self._options = flags if isinstance(flags, PipelineOptions) else PipelineOptions(list(flags))
        name = self._options.view_as(StandardOptions).runner or "DirectRunner"
        self.local = name.lower().removesuffix("runner") in ("direct", "switchingdirect", "fnapi")
        # Beam would judge the annotations of our functions, which are written for mypy.
        self._options.view_as(TypeOptions).pipeline_type_check = False
        if self.local:
            # In its default mode, `in_memory`, the runner works on threads and opens no port.
            direct = self._options.view_as(DirectOptions)
            given = direct.direct_num_workers if direct.direct_num_workers > 1 else None
            direct.direct_num_workers = workers or given or _cores()

    def run(self, job: Job, build: Callable[[beam.Pipeline], None], pipeline: beam.Pipeline | None = None) -> None:
        """Runs the graph that `build` adds to `pipeline`, or to a new one, to its end."""
        pipeline = pipeline or beam.Pipeline(LocalRunner() if self.local else None, self._options)
        if self.local:
            pipeline.runner = LocalRunner()
        build(pipeline)
        pipeline.run().wait_until_finish()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
