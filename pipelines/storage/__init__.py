"""Files by path or URL. Everything that recprep reads or writes goes through here."""

import io
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO

from recprep.pipelines.storage.base import File, FileSystem
from recprep.pipelines.storage.local import LocalFileSystem

join = posixpath.join
parent = posixpath.dirname


def is_local(path: str) -> bool:
    return "://" not in path


def without_credentials(path: str) -> str:
    """
    >>> without_credentials("azfs://key:secret@host/logs/*.gz?sig=secret")
    'azfs://host/logs/*.gz'
    """
    return path if is_local(path) else re.sub(r"(?<=://)[^/@]*:[^/@]*@|\?\w+=.*", "", path)


def _system(path: str) -> FileSystem:
    if is_local(path):
        return LocalFileSystem()
    from recprep.pipelines.storage.beam import BeamFileSystem

    return BeamFileSystem()


def open_read(path: str) -> io.BufferedIOBase:
    """A seekable stream of the stored bytes. Raises `FileNotFoundError` if there is no such file."""
    return _system(path).open_read(path)


def create(path: str) -> AbstractContextManager[BinaryIO]:
    """A stream to a file that appears whole when the block ends, or not at all."""
    return _system(path).create(path)


def stat(path: str) -> File | None:
    """The file at `path`, or None if there is none or it is a folder."""
    return _system(path).stat(path)


def walk(folder: str, descend: Callable[[str], bool] = lambda _: True) -> Iterator[File]:
    """The files at any depth below `folder`. Sub-folders for which `descend` is false may be left out."""
    return _system(folder).walk(folder.rstrip("/") or "/", descend)


def move(source: str, target: str) -> None:
    _system(source).move(source, target)


def delete(path: str) -> None:
    """Deletes one file, if it is there."""
    _system(path).delete(path)


def delete_tree(folder: str) -> None:
    _system(folder).delete_tree(folder)


def read(path: str) -> bytes:
    with open_read(path) as stream:
        return stream.read()


def write(path: str, data: bytes) -> None:
    with create(path) as stream:
        stream.write(data)


def copy_tree(source: str, target: str) -> None:
    """Copies a folder's files, from any file system to any other."""
    for file in walk(source):
        with open_read(file.path) as reader, create(join(target, file.path[len(source) + 1 :])) as writer:
            shutil.copyfileobj(reader, writer, 1 << 20)
