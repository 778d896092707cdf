"""What a file system must offer. `recprep.pipelines.storage` documents each call."""

import io
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple, Protocol

CONNECTIONS = 32
"""The requests that a task makes at once."""
_PARTIAL = re.compile(r"/\.[^/]+\.[0-9a-f]{32}$")


def partial_path(path: str) -> str:
    """A hidden name beside `path`, under which one writer fills it."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name}.{uuid.uuid4().hex}")


def is_partial(path: str) -> bool:
    """Whether a file is one that `create` is filling, or was when its process died."""
    return bool(_PARTIAL.search(path))


class File(NamedTuple):
    path: str
    size: int
    modified: float
    """When it was last written or replaced. On a disk that is its ctime, which no copy can preserve."""


class FileSystem(Protocol):
    def open_read(self, path: str) -> io.BufferedIOBase: ...

    def read(self, path: str) -> bytes:
        with self.open_read(path) as stream:
            return stream.read()

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        with self.open_read(path) as stream:
            stream.seek(start)
            return stream.read(stop - start)

    def create(self, path: str, durable: bool) -> AbstractContextManager[BinaryIO]: ...

    def stat(self, path: str) -> File | None: ...

    def walk(self, folder: str, descend: Callable[[str], bool] | None) -> Iterator[File]: ...

    def move(self, source: str, target: str) -> None: ...

    def delete(self, path: str, allowed: Callable[[File], bool] | None = None) -> None: ...
