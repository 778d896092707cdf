"""Files by path or URL. Everything that recprep reads or writes goes through here."""

import contextlib
import errno
import importlib.util
import io
import itertools
import os
import posixpath
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import BinaryIO, TypeVar

from recprep.pipelines.storage.base import CONNECTIONS, File, FileSystem
from recprep.pipelines.storage.base import is_partial as is_partial
from recprep.pipelines.storage.local import LocalFileSystem

T = TypeVar("T")
R = TypeVar("R")

_QUEUED = 4096  # A waiting request takes 2 kB.
_QUICK_SECONDS, _MOST_WAITED_SECONDS = 0.001, 0.02

_created = ContextVar[list[str]]("created")

join = posixpath.join
parent = posixpath.dirname


def is_local(path: str) -> bool:
    return "://" not in path


def is_writable(path: str) -> bool:
    return is_local(path) or path.startswith(("gs://", "s3://"))


def without_credentials(path: str) -> str:
    """
    >>> without_credentials("azfs://key:secret@host/logs/*.gz?sig=secret")
    'azfs://host/logs/*.gz'
    """
    return path if is_local(path) else re.sub(r"(?<=://)[^/@]*:[^/@]*@|\?\w+=.*", "", path)


def _system(path: str) -> FileSystem:
    if is_local(path):
        return LocalFileSystem()
    if path.startswith("gs://"):
        from recprep.pipelines.storage.gcs import GcsFileSystem

        return GcsFileSystem()
    if path.startswith("s3://"):
        if not importlib.util.find_spec("boto3"):
            raise OSError(errno.EPROTONOSUPPORT, "s3:// needs boto3, which recprep's extra `s3` installs", path)
        from recprep.pipelines.storage.s3 import S3FileSystem

        return S3FileSystem()
    from recprep.pipelines.storage.beam import BeamFileSystem

    return BeamFileSystem(path)


def open_read(path: str) -> io.BufferedIOBase:
    """A seekable stream of the stored bytes. Raises `FileNotFoundError` if there is no such file."""
    return _system(path).open_read(path)


def create(path: str, durable: bool = True) -> AbstractContextManager[BinaryIO]:
    """A stream to a file that appears whole when the block ends, or not at all: if `durable`, even in a power cut."""
    if (noted := _created.get(None)) is not None:
        noted.append(path)
    return _system(path).create(path, durable)


@contextlib.contextmanager
def noting_created() -> Iterator[list[str]]:
    """Gives the paths of the files that this thread creates within the block."""
    noted: list[str] = []
    token = _created.set(noted)
    try:
        yield noted
    finally:
        _created.reset(token)


def make_durable(path: str) -> None:
    """Waits until a file that was not created `durable` would outlast a power cut. An object does so already."""
    if is_local(path):
        with open(path, "rb+") as stream:
            os.fsync(stream.fileno())


def stat(path: str) -> File | None:
    """The file at `path`, or None if there is none or it is a folder."""
    return _system(path).stat(path)


def walk(folder: str, descend: Callable[[str], bool] | None = None) -> Iterator[File]:
    """The files at any depth below `folder`. Sub-folders for which `descend` is false may be left out."""
    return _system(folder).walk(folder.rstrip("/") or "/", descend)


def move(source: str, target: str) -> None:
    _system(source).move(source, target)


def delete(path: str, allowed: Callable[[File], bool] | None = None) -> None:
    """Deletes one file, if it is there. Only the version that was `allowed` goes, however late the request."""
    _system(path).delete(path, allowed)


def delete_tree(folder: str) -> None:
    if is_local(folder):
        LocalFileSystem().delete_tree(folder)
    else:
        each(delete, [file.path for file in walk(folder)])


def prune(folder: str) -> None:
    """Removes a folder if it is empty. Only a disk has empty folders."""
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def prune_tree(folder: str) -> None:
    """Removes all the folders at and below `folder` that hold no file."""
    for below, _, _ in os.walk(folder, topdown=False) if is_local(folder) else ():
        prune(below)


def each(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`request` for all the items, several at a time, since a request to an object store mostly waits."""
    results, waiting = list[R](), iter(items)
    with ThreadPoolExecutor(CONNECTIONS) as threads:
        while some := list(itertools.islice(waiting, _QUEUED)):
            results += threads.map(request, some)
    return results


def each_brief(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`each`, for requests that a disk answers sooner than a thread could be woken. Threads take over if they lag."""
    results, waiting, began = list[R](), iter(items), time.monotonic()
    for item in waiting:
        results.append(request(item))
        if time.monotonic() - began > _MOST_WAITED_SECONDS + _QUICK_SECONDS * len(results):
            break
    return results + each(request, waiting)


def read(path: str) -> bytes:
    return _system(path).read(path)


def read_range(path: str, start: int, stop: int) -> bytes:
    """Bytes that the file is known to have, in one request."""
    return _system(path).read_range(path, start, stop)


def write(path: str, data: bytes, durable: bool = True) -> None:
    with create(path, durable) as stream:
        stream.write(data)


def copy_tree(source: str, target: str) -> None:
    """Copies a folder's files, from any file system to any other."""
    for file in walk(source):
        with open_read(file.path) as reader, create(join(target, file.path[len(source) + 1 :])) as writer:
            shutil.copyfileobj(reader, writer, 1 << 20)
