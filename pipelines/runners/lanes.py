"""How a phase's numbered tasks are shared out evenly. Hashing them would leave a third of the workers without one.

Most runners rebalance single tasks in a `Reshuffle`. Dask and Beam's local runner do not, so there the runner names
`Job.lanes`: keys that a `GroupByKey` sends to different workers.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from recprep.pipelines.runners import machine
from recprep.pipelines.runners.job import Job
from recprep.pipelines.runners.processes import run_task


class Numbered(NamedTuple):
    number: int
    task: Any


def assign(job: Job, phase: str, tasks: Iterable[tuple[int, Any]], keys: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Gives at least one element, or nothing after the phase would run."""
    yield from ((key, None) for key in keys or [0])
    for number, task in tasks:
        if _is_local(job):
            _queue(job, phase).put(Numbered(number, task))
        else:
            yield keys[number % len(keys)] if keys else number, Numbered(number, task)


def work_through(job: Job, phase: str, assigned: Any, work: Callable[..., Any]) -> None:
    """`assigned` is a value from `assign`, or a lane's values."""
    if _is_local(job):
        return _drain(job, phase, work)
    # Prism and Flink may run more tasks in a process than it has cores, and each would take its memory.
    single = assigned is None or isinstance(assigned, Numbered)
    with job.shared("cores", lambda: threading.Semaphore(machine.cores())) if single else contextlib.nullcontext():
        for number, task in filter(None, [assigned] if single else assigned):
            job.once(f"{phase}/{number}", work, task)
    return None


def _is_local(job: Job) -> bool:
    return bool(job.lanes) and not job.remote


def _queue(job: Job, phase: str) -> queue.SimpleQueue[Numbered]:
    """Threads of one process take the next task when they are free, so none idles while another has several left."""
    return job.shared(f"{phase} tasks", queue.SimpleQueue)


def _drain(job: Job, phase: str, work: Callable[..., Any]) -> None:
    try:
        for number, task in _taken(_queue(job, phase)):
            run_task(job, f"{phase}/{number}", work, task)
        job.wait_for_records()
    finally:
        list(_taken(_queue(job, phase)))  # After a failure the other threads start no more.


def _taken(tasks: queue.SimpleQueue[Numbered]) -> Iterator[Numbered]:
    with contextlib.suppress(queue.Empty):
        while True:
            yield tasks.get_nowait()
