"""The local disk."""

import contextlib
import errno
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from recprep.pipelines.storage.base import File, FileSystem, partial_path


class LocalFileSystem(FileSystem):
    def open_read(self, path: str) -> io.BufferedIOBase:
        return open(path, "rb")

    @contextlib.contextmanager
    def create(self, path: str, durable: bool) -> Iterator[BinaryIO]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        partial = partial_path(path)
        try:
            with open(partial, "wb") as stream:
                yield stream
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            os.replace(partial, path)
        finally:
            self.delete(partial)

    def stat(self, path: str) -> File | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if stat.S_ISDIR(status.st_mode) else File(path, status.st_size, status.st_ctime)

    def walk(self, folder: str, descend: Callable[[str], bool] | None) -> Iterator[File]:
        try:
            entries = list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            if not entry.is_dir():
                # A dangling link is listed, so that reading it fails instead of its rows going unnoticed.
                try:
                    status = entry.stat(follow_symlinks=entry.is_file())
                except FileNotFoundError:  # Renamed or deleted since the listing.
                    continue
                yield File(entry.path, status.st_size, status.st_ctime)
            elif (not descend or descend(entry.path)) and not _loops(entry):
                yield from self.walk(entry.path, descend)

    def move(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)

    def delete(self, path: str, allowed: Callable[[File], bool] | None = None) -> None:
        with contextlib.suppress(FileNotFoundError):
            if allowed:
                seen = os.lstat(path)
                # A disk has no conditional deletion, but only the asking takes time.
                if not allowed(File(path, seen.st_size, seen.st_ctime)) or os.lstat(path).st_ctime != seen.st_ctime:
                    return
            os.remove(path)

    def delete_tree(self, folder: str) -> None:
        shutil.rmtree(folder, onerror=_unless_raced)


def _unless_raced(_call: object, _path: str, failure: Any) -> None:
    """A task that outlived its job may still be writing or deleting here. It removes what it leaves."""
    if failure[1].errno not in (errno.ENOENT, errno.ENOTEMPTY):
        raise failure[1]


def _loops(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    return (os.path.realpath(os.path.dirname(entry.path)) + "/").startswith(os.path.realpath(entry.path) + "/")
