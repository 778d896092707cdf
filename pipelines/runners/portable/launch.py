"""Dataflow, and the runners behind Beam's portable job service, such as Flink."""

import contextlib
import copy
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options import pipeline_options as beam_options
from apache_beam.runners import create_runner
from apache_beam.runners.dataflow import DataflowRunner
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.runner import PipelineState

from recprep.pipelines.runners import checks, user_modules
from recprep.pipelines.runners.beam_internals import keep_errors_from_the_log, watch_job_service
from recprep.pipelines.runners.failures import RERUN, JobFailed, LaunchRefused, raised_by_task, root_cause
from recprep.pipelines.runners.flags import Flags
from recprep.pipelines.runners.job import Job
from recprep.pipelines.runners.portable.flink_jar import mend_jar_server
from recprep.pipelines.runners.portable.staging import arrange_staging
from recprep.pipelines.runners.portable.wheel import build_wheel
from recprep.schemas.errors import RecprepError
from recprep.schemas.names import suggest
from recprep.transforms.plan import Plan

_RUNNERS = [f"{name}Runner" for name in ("Direct", "Dask", "Dataflow", "Flink", "Spark", "Portable", "Prism")]
_PORTABLE_LAUNCHES = 3
"""Dataflow retries a lost worker's tasks itself. Flink, unless it is told to, and others fail the job instead."""


class _WorkerLost(JobFailed):
    """A job that failed with no error of a task's own, so that another launch may succeed."""


class Remote:
    remote = True

    def __init__(self, name: str, flags: Flags, say: Callable[[str], None]) -> None:
        self._name, self._flags, self._options, self._say = name, flags, flags.options, say
        try:
            runner = create_runner(name)
        except (ValueError, ImportError, AttributeError):
            runner = None
        if not isinstance(runner, DataflowRunner | PortableRunner):
            raise LaunchRefused(f"--runner: recprep does not run on {name!r}.{suggest(name, _RUNNERS)}")
        self._kind, self._dataflow = type(runner).__name__, isinstance(runner, DataflowRunner)
        if self._dataflow:
            flags.refuse_unknown()
        given = self._options.get_all_options(drop_default=True)
        for flag in ("streaming", "template_location"):
            if given.get(flag):
                raise LaunchRefused(f"--{flag}: this is a batch job, which runs once, on the files that are there now")
        if self._kind == "FlinkRunner":
            # By Beam's defaults a TaskManager's slots share one Python process, which starts anew for each stage.
            for flag, value in (("sdk_worker_parallelism", 0), ("environment_cache_millis", 600_000)):
                if flag not in given:
                    setattr(self._options.view_as(beam_options.PortableOptions), flag, value)
        if not self._is_embedded() and self._environment() != "LOOPBACK":
            arrange_staging(self._kind, self._options)
        if self._dataflow and not (given.get("temp_location") or "").startswith("gs://"):
            raise LaunchRefused("--temp_location: Dataflow needs a folder for its own files, as gs://BUCKET/PATH")

    def check(self, plan: Plan, inputs: Iterable[str], output: str, fits: bool) -> None:
        environment, functions = self._environment(), user_modules.functions_in(plan)
        if self._dataflow:
            checks.refuse_local_paths(inputs, output, "Use a gs:// path")
        elif environment != "LOOPBACK":
            checks.refuse_unshared_paths(inputs, output, self._options)
        if environment != "LOOPBACK":
            checks.refuse_script_functions(functions)
        if environment == "DOCKER":
            checks.refuse_missing_packages(functions, self._options)
        if plan.function and fits:
            checks.refuse_unreachable_scratch(output)

    def check_cluster(self, job: Job) -> None:
        if self._dataflow and self._options.view_as(beam_options.TestOptions).dry_run:
            raise LaunchRefused("--dry_run: it would stop the unfinished job in this folder. Choose another --output")
        with contextlib.ExitStack() as stack, self._starting():
            self._watch_job_service(pipeline := self._new_pipeline(), stack)
            if isinstance(pipeline.runner, PortableRunner):
                pipeline.runner.create_job_service(pipeline.options)

    def run(self, job: Job, build: Callable[[beam.Pipeline], None], pipeline: beam.Pipeline | None = None) -> None:
        # A user's own pipeline cannot be built a second time.
        for _ in range(0 if pipeline or self._dataflow else _PORTABLE_LAUNCHES - 1):
            try:
                return self._launch(build, None)
            except _WorkerLost as lost:
                if not (job.attempt.is_running() and job.has_results()):  # With none, no worker ever started.
                    raise
                self._say(f"The job failed, and starts again from its finished work: {root_cause(lost.__cause__)}")
        return self._launch(build, pipeline)

    def _launch(self, build: Callable[[beam.Pipeline], None], pipeline: beam.Pipeline | None) -> None:
        with contextlib.ExitStack() as stack:
            pipeline = pipeline or self._new_pipeline()
            self._watch_job_service(pipeline, stack)
            build(pipeline)
            setup = pipeline.options.view_as(beam_options.SetupOptions)
            stack.callback(setattr, setup, "extra_packages", setup.extra_packages)
            wheel = build_wheel(stack.enter_context(tempfile.TemporaryDirectory()))
            setup.extra_packages = [wheel, *(setup.extra_packages or ())]
            with self._starting():
                result = pipeline.run()
            if pipeline.options.view_as(beam_options.TestOptions).dry_run and self._dataflow:
                raise LaunchRefused("--dry_run: the job passed every check and was built. It was not run")
            self._wait(result)

    def _wait(self, result: Any) -> None:
        name = f"job {result.job_id()}" if self._dataflow else "the job"
        try:
            self._say(f"Started {name} on {self._kind}. Its counters in the namespace recprep show its progress.")
            if not self._dataflow:
                keep_errors_from_the_log(result)
            result.wait_until_finish()
        except KeyboardInterrupt:
            with contextlib.suppress(Exception):  # Its tasks are told to stop as well.
                result.cancel()
                self._say(f"Cancelled {name} on {self._kind}.")
            raise
        except Exception as error:
            kind = JobFailed
            with contextlib.suppress(Exception):  # With the runner out of reach, the job may still be running.
                kind = _WorkerLost if result.state == PipelineState.FAILED and not raised_by_task(error) else JobFailed
            raise kind(f"The job did not finish on {self._kind}: {root_cause(error)}\n{RERUN}") from error

    def _new_pipeline(self) -> beam.Pipeline:
        try:
            # Runners rewrite the options that they are given.
            return beam.Pipeline(self._name, copy.deepcopy(self._options))
        except ValueError as error:
            raise LaunchRefused(" ".join(str(error).splitlines()[1:]) or str(error)) from None

    def _watch_job_service(self, pipeline: beam.Pipeline, stack: contextlib.ExitStack) -> None:
        if isinstance(pipeline.runner, PortableRunner):
            outlives_ctrl_c = self._environment() != "LOOPBACK"
            watch_job_service(pipeline.runner, stack, self._flags.refuse_unknown, mend_jar_server, outlives_ctrl_c)

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except RecprepError:
            raise
        except Exception as error:
            raise LaunchRefused(f"--runner: {self._kind} did not start the job: {root_cause(error)}") from error

    def _environment(self) -> str:
        """Where Python workers run, by Beam's own defaults."""
        if self._dataflow:
            return "DOCKER"
        given = self._options.view_as(beam_options.PortableOptions).environment_type
        return (given or ("LOOPBACK" if self._is_embedded() else "DOCKER")).upper()

    def _is_embedded(self) -> bool:
        """Whether Beam starts the cluster itself, on this machine."""
        options = self._options.get_all_options()
        embedded = {
            "FlinkRunner": options["flink_master"] in ("[auto]", "[local]"),
            "SparkRunner": bool(re.fullmatch(r"local(\[.+\])?", options["spark_master_url"])),
            "PrismRunner": True,
        }
        return embedded.get(self._kind, False)
