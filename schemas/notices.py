"""Lines for the user from deep inside a job, such as why it waits. The caller decides whether they are shown."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_listener = ContextVar[Callable[[str], None]]("listener")


@contextlib.contextmanager
def given_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Passes on what this thread says within the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def say(line: str) -> None:
    if listener := _listener.get(None):
        listener(line)
