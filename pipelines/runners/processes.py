"""Worker processes for the DirectRunner's threads, where so many would queue for the GIL.

Beam's own listen on every interface, and hang the job if one dies. loky's have only pipes, and notice a death.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import loky

from recprep.pipelines.runners import own_process
from recprep.pipelines.runners.failures import RERUN, JobFailed
from recprep.pipelines.runners.job import Job
from recprep.schemas.errors import RecprepError

_ENVIRONMENT = {
    "TF_NUM_INTEROP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # It would take importing TensorFlow for a leak, and start the process again.
}
_started: list[Job] = []
"""Holding a process's job keeps it loaded."""


@contextlib.contextmanager
def started(job: Job, count: int) -> Iterator[None]:
    """While it lasts, `run_task` hands the job's tasks to `count` processes."""
    context = loky.backend.get_context()
    progress, send = context.Pipe(duplex=False)
    arguments = job, send, context.Lock(), os.getpid()
    job.processes = pool = loky.ProcessPoolExecutor(
        count, context=context, initializer=_start, initargs=arguments, env=_ENVIRONMENT
    )

    def relay() -> None:
        with contextlib.suppress(EOFError):
            while step := progress.recv():
                try:
                    job.advance(*step)
                except (OSError, RecprepError) as error:
                    job.attempt.stop(JobFailed(f"{error}. {RERUN}"))

    (relaying := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield
    finally:
        job.processes = None
        pool.shutdown(kill_workers=True)
        send.close()
        relaying.join(1)


def run_task(job: Job, name: str, task: Callable[..., Any], *arguments: Any) -> None:
    """`job.once`, in a worker process if the job has them, and else in this thread."""
    if not (pool := job.processes):
        return job.once(name, task, *arguments)
    try:
        return pool.submit(job.once, name, task, *arguments).result()
    except loky.BrokenProcessPool as error:
        codes = "".join(str(error).partition("exit codes of the workers are ")[2].split()[:1]).strip("{}")
        raise JobFailed(f"A worker process died ({codes}); if memory ran out, lower --workers. {RERUN}") from None


def _start(job: Job, progress: Any, sending: Any, driver: int) -> None:
    def send(*step: Any) -> None:
        with sending:
            progress.send(step)

    own_process.follow(driver)
    job.listen(send)
    _started.append(job)
