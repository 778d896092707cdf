"""Failures that are not the fault of the config or the data."""

import contextlib
import logging
import re
from collections.abc import Iterator

from recprep.schemas.errors import ConfigError, DatasetError, RecprepError

RERUN = "Finished work is kept: run the same command again to go on."

_EXCEPTION_LINE = re.compile(r"^(?:Caused by: )?([\w.]+(?:Error|Exception|Failed|Rendezvous)\b.*)$", re.MULTILINE)

# With this mark Beam neither logs an error nor appends a step's name to it, also in a pipeline that a user runs.
RecprepError._tagged_with_step = True  # type: ignore[attr-defined]


class JobFailed(RecprepError):
    """The runner, a worker, a disk or the network failed."""


class LaunchRefused(ConfigError):
    """The runner's flags are wrong, and no task has run."""


class DamagedWork(DatasetError):
    """A finished task's file is not as it was written, so no rerun can build on the finished work."""


@contextlib.contextmanager
def tracebacks_unlogged() -> Iterator[None]:
    """Beam logs a task's exception before it raises it, and the caller then gets it as the cause of our own error."""

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger("apache_beam.runners.common")
    logger.addFilter(has_no_traceback)
    try:
        yield
    finally:
        logger.removeFilter(has_no_traceback)


def damaged(path: str) -> DamagedWork:
    return DamagedWork(f"{path} was lost, changed or cut short since it was written. Run the job again.")


def out_of_reach(work: str) -> JobFailed:
    return JobFailed(
        f"A worker does not find the job in {work}: it has ended or was taken over, or they share no file system"
    )


def root_cause(error: BaseException | None) -> str:
    """The line that matters in the tracebacks that a runner reports.

    >>> root_cause(RuntimeError("Pipeline failed:\\nTraceback:\\n  File x\\nMemoryError: no room\\n\\tat org.Task.run"))
    'MemoryError: no room'
    """
    lines = _EXCEPTION_LINE.findall(str(error)) or [" ".join(str(error).split()) or type(error).__name__]
    return lines[-1][:1000]


def raised_by_task(error: BaseException) -> bool:
    """Whether a runner reports a task's exception, which would come again, and not a lost process or connection."""
    passing = re.search("Rendezvous|RpcError|MemoryError", root_cause(error))
    return "Traceback (most recent call last)" in str(error) and not passing


def want_of_memory(error: BaseException | None) -> str | None:
    """What to tell the user, if `error` is or wraps a `MemoryError`."""
    found = None
    while error:
        if isinstance(error, MemoryError) and not found:
            found = error
        error = error.__cause__ or error.__context__
    if found is None:
        return None
    detail = str(found).partition(" [while running")[0]
    return f"Memory ran out{f' ({detail})' if detail else ''}. Lower --workers, or give the job more memory"


def system_error(error: BaseException | None) -> OSError | None:
    """The disk's or network's error that Beam wrapped in `error`, if any."""
    while error:
        if isinstance(error, OSError) and error.errno:
            return error
        error = error.__cause__ or error.__context__
    return None
