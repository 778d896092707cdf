"""A process that loads TensorFlow while the job runs, and then exports its graph.

Only the export needs TensorFlow, which takes seconds to import. A thread would hold the GIL for most of them.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

import loky

from recprep.pipelines.runners import own_process
from recprep.pipelines.runners.failures import RERUN, JobFailed

T = TypeVar("T")

_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # It would take TensorFlow for a leak, and start again.


class Exporter(NamedTuple):
    process: Executor
    folder: str
    """A local one, which is deleted once the process has ended."""


@contextlib.contextmanager
def started() -> Iterator[Exporter | None]:
    """None where this process has TensorFlow already, or may have no children."""
    if "tensorflow" in sys.modules or multiprocessing.current_process().daemon:
        yield None
        return
    process = loky.ProcessPoolExecutor(1, initializer=own_process.follow, initargs=(os.getpid(),), env=_ENVIRONMENT)
    with tempfile.TemporaryDirectory(prefix="recprep-") as folder:
        try:
            process.submit(_load)  # If this fails, the export meets the same error, and reports it.
            yield Exporter(process, folder)
        finally:
            process.shutdown(kill_workers=True)


def begin(exporter: Exporter | None, task: Callable[..., T], *arguments: Any) -> Callable[[], T]:
    """Returns a function that waits for the task's result. Without an exporter, that function does the task."""
    if not exporter:
        return partial(task, *arguments)
    with _deaths():
        return partial(_result, exporter.process.submit(task, *arguments))


def _result(future: Future[T]) -> T:
    with _deaths():
        return future.result()


@contextlib.contextmanager
def _deaths() -> Iterator[None]:
    try:
        yield
    except loky.BrokenProcessPool as error:
        problem = "The process that exports the serving graph died, perhaps for want of memory"
        raise JobFailed(f"{problem}. {RERUN}") from error


def _load() -> None:
    gc.disable()
    own_process.import_tensorflow()
    for module in ("export", "writing"):
        importlib.import_module(f"recprep.pipelines.serving.{module}")
    importlib.import_module("pyarrow").array([0])  # Arrow imports pandas for its first array.
    gc.freeze()  # Otherwise loky scans all that the imports made, after each task.
    gc.enable()
