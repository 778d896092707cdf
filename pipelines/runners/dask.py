"""A Dask cluster, through Beam's DaskRunner. It ships no code, so every machine has recprep installed."""

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import apache_beam as beam
import distributed
from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner, DaskRunnerResult
from dask.tokenize import tokenize

from recprep.pipelines.runners import checks, user_modules, versions
from recprep.pipelines.runners.failures import RERUN, JobFailed, LaunchRefused, root_cause
from recprep.pipelines.runners.flags import Flags
from recprep.pipelines.runners.job import Job, forget_jobs
from recprep.transforms.plan import Plan

WAIT_SECONDS = 30
_NUDGE_SECONDS = 10
_BRANCHES = 32  # Dask groups in several steps past this many partitions, and then rounds their number up.


class _Client(distributed.Client):
    def start(self, **kwargs: Any) -> None:
        """Dask's own timeout does not cover the wait for a greeting, which another kind of server never sends."""
        super().start(**kwargs, callback_timeout=2 * kwargs["timeout"])


class Dask:
    remote = True

    def __init__(self, flags: Flags, say: Callable[[str], None]) -> None:
        flags.refuse_unknown()
        self._options, self._say = copy.deepcopy(flags.options), say
        self._dask = self._options.view_as(DaskOptions)
        if not (self._dask.address or self._dask.scheduler_file):
            raise LaunchRefused("--dask_client_address: give the scheduler's address, such as tcp://HOST:8786")
        self._dask.timeout = self._dask.timeout or WAIT_SECONDS

    def check(self, plan: Plan, inputs: Iterable[str], output: str, fits: bool) -> None:
        checks.refuse_unshared_paths(inputs, output, self._options)
        checks.refuse_script_functions(user_modules.functions_in(plan))
        if plan.function and fits:
            raise LaunchRefused(
                "preprocess.preprocessing_fn: Beam's DaskRunner cannot run tensorflow-transform's analyzers. Run the "
                "config on one machine, on a sample if need be, and pass that dataset here as --transform-from"
            )

    def check_cluster(self, job: Job) -> None:
        with self._connect(job) as client:
            _check_machines(client)

    def run(self, job: Job, build: Callable[[beam.Pipeline], None], pipeline: beam.Pipeline | None = None) -> None:
        with self._connect(job) as client:
            threads = _check_machines(client)
            job.lanes = lane_keys(self._dask.npartitions or count_lanes(sum(threads.values())))
            self._dask.npartitions, self._dask.partition_size = None, 1
            topic = f"recprep-{job.attempt.name}"
            job.publish(partial(_report, topic) if job.listener else None)
            client.subscribe_topic(topic, lambda event: job.listener and job.listener(*event[1]))
            build(pipeline := beam.Pipeline(DaskRunner(), self._options))
            self._say(f"Started the job on {len(threads)} Dask worker(s) with {sum(threads.values())} thread(s).")
            try:
                # Closing the runner's client cancels what is left.
                with contextlib.closing((result := pipeline.run()).client):
                    _wait(result, self._say)
            except Exception as error:
                raise JobFailed(f"The job did not finish on Dask: {root_cause(error)}\n{RERUN}") from error
            with contextlib.suppress(OSError):
                client.run(forget_jobs, on_error="ignore")

    def _connect(self, job: Job) -> distributed.Client:
        if not job.source:
            raise LaunchRefused(
                "rows: Beam's DaskRunner runs only one branch of a graph. Write the rows to files, and give `inputs`"
            )
        place = {"address": self._dask.address, "scheduler_file": self._dask.scheduler_file}
        try:
            return _Client(**place, timeout=self._dask.timeout, set_as_default=False)
        except TimeoutError:
            raise LaunchRefused(
                f"--dask_client_address: no Dask scheduler answers at {self._dask.address or self._dask.scheduler_file}"
                ". Give the address that it prints after `Scheduler at`, not its dashboard's"
            ) from None
        except (OSError, ValueError) as error:
            raise LaunchRefused(f"--dask_client_address: no Dask scheduler answers ({root_cause(error)})") from None


def _wait(result: DaskRunnerResult, say: Callable[[str], None]) -> None:
    """Dask looks at its queue when a task ends, so a lost worker's tasks can stay there while the others are idle."""
    had_workers = True
    while True:
        try:
            with result.client.as_current():
                distributed.wait(result.futures, _NUDGE_SECONDS)
        except TimeoutError:
            distributed.fire_and_forget(result.client.submit(int, pure=False))
            has_workers = bool(result.client.nthreads())
            if had_workers and not has_workers:
                say("The Dask scheduler has no workers left. The job goes on when one joins.")
            had_workers = has_workers
        else:
            result.wait_until_finish()
            return


def _check_machines(client: distributed.Client) -> dict[str, int]:
    """Returns each worker's threads. One that joins later is checked by its first task."""
    try:
        client.wait_for_workers(1, WAIT_SECONDS)
    except TimeoutError:
        address = client.scheduler.address
        raise LaunchRefused(f"--dask_client_address: it has no worker. Start some: dask worker {address}") from None

    def installed() -> Any:  # Sent whole, so that it runs where recprep is missing.
        try:
            from recprep.pipelines.runners import versions
        except ImportError:
            return {"recprep": "missing or older"}
        return versions.installed()

    wanted, workers = versions.installed(), client.scheduler_info(n_workers=-1)["workers"]
    answers = client.run(installed, on_error="ignore")
    named = {f"The worker {workers.get(at, {}).get('name', at)} ({at})": found for at, found in answers.items()}
    for name, found in (named | {"The scheduler": client.run_on_scheduler(installed)}).items():
        if problem := versions.mismatch(name, found, wanted):
            raise LaunchRefused(problem)
    return {address: worker["nthreads"] for address, worker in workers.items()}


def count_lanes(threads: int) -> int:
    """Of the counts that Dask keeps as they are, up to two a thread, the one that leaves the fewest threads idle.

    >>> [count_lanes(threads) for threads in (2, 100, 1000)]
    [4, 100, 961]
    """
    counts = [*range(1, _BRANCHES + 1), *(side**2 for side in range(math.isqrt(_BRANCHES) + 1, _BRANCHES + 1))]
    return max((count / math.ceil(count / threads), count) for count in counts if count <= 2 * threads)[1]


def lane_keys(wanted: int) -> list[int]:
    """A key for each partition of a bag. Keys taken as they come would leave a third of the partitions empty."""
    count = max(wanted, 1) if wanted <= _BRANCHES else min(math.isqrt(wanted - 1) + 1, _BRANCHES) ** 2
    keys, candidates = dict[int, int](), itertools.count()
    while len(keys) < count:
        keys.setdefault(int(tokenize(key := next(candidates)), 16) % count, key)
    return list(keys.values())


def _report(topic: str, *step: Any) -> None:
    distributed.get_worker().log_event(topic, step)
