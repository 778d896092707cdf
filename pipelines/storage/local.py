"""The local disk."""

import contextlib
import io
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO

from recprep.pipelines.storage.base import File


class LocalFileSystem:
    def open_read(self, path: str) -> io.BufferedIOBase:
        return open(path, "rb")

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex}")
        try:
            with open(partial, "wb") as stream:
                yield stream
            os.replace(partial, path)
        finally:
            self.delete(partial)

    def stat(self, path: str) -> File | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if stat.S_ISDIR(status.st_mode) else File(path, status.st_size, status.st_mtime)

    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]:
        try:
            entries = list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            if not entry.is_dir():
                # A dangling link is listed, so that reading it fails instead of its rows going unnoticed.
                status = entry.stat(follow_symlinks=entry.is_file())
                yield File(entry.path, status.st_size, status.st_mtime)
            elif descend(entry.path) and not _loops(entry):
                yield from self.walk(entry.path, descend)

    def move(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)

    def delete_tree(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)


def _loops(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    return (os.path.realpath(os.path.dirname(entry.path)) + "/").startswith(os.path.realpath(entry.path) + "/")
