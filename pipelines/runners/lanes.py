"""How a stage's tasks are shared out evenly. Hashing them would leave a third of the workers without one.

Most runners rebalance single tasks in a `Reshuffle`. Dask and Beam's local runner do not, so there the runner names
`Job.lanes`: keys that a `GroupByKey` sends to different workers.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from recprep.pipelines.runners import machine
from recprep.pipelines.runners.job import Job


def assign(job: Job, stage: str, tasks: Iterable[Any], keys: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Each task under its key. Threads of one process get theirs from a queue instead."""
    for number, task in enumerate(tasks, 1):
        if _is_local(job):
            _queue(job, stage).put(task)
        else:
            yield keys[number % len(keys)] if keys else number, task


def work_through(job: Job, stage: str, assigned: Any, is_lane: bool, do: Callable[[Any], None]) -> None:
    """`assigned` is a lane's tasks, or else one task."""
    if not is_lane:
        # Prism and Flink may run more tasks in a process than it has cores, and each would take its memory.
        with job.shared("cores", lambda: threading.Semaphore(machine.cores())):
            do(assigned)
        return
    try:
        for task in chain(assigned, _taken(_queue(job, stage))):
            do(task)
        job.wait_for_records()
    finally:
        list(_taken(_queue(job, stage)))  # After a failure the other threads start no more.


def _is_local(job: Job) -> bool:
    return bool(job.lanes) and not job.remote


def _queue(job: Job, stage: str) -> queue.SimpleQueue[Any]:
    """Threads of one process take the next task when they are free, so none idles while another has several left."""
    return job.shared(f"{stage} tasks", queue.SimpleQueue)


def _taken(tasks: queue.SimpleQueue[Any]) -> Iterator[Any]:
    with contextlib.suppress(queue.Empty):
        while True:
            yield tasks.get_nowait()
