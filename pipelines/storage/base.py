"""What a file system must offer. `recprep.pipelines.storage` documents each call."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple, Protocol


class File(NamedTuple):
    path: str
    size: int
    modified: float


class FileSystem(Protocol):
    def open_read(self, path: str) -> io.BufferedIOBase: ...

    def create(self, path: str) -> AbstractContextManager[BinaryIO]: ...

    def stat(self, path: str) -> File | None: ...

    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]: ...

    def move(self, source: str, target: str) -> None: ...

    def delete(self, path: str) -> None: ...

    def delete_tree(self, folder: str) -> None: ...
