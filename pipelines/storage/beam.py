"""Reading from any other file system that Beam has, such as Azure's.

A commit needs a move that replaces its target and a conditional deletion, and Beam promises neither.
"""

import errno
import glob
import io
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from recprep.pipelines.storage.base import File, FileSystem


class BeamFileSystem(FileSystem):
    def __init__(self, path: str) -> None:
        if path.startswith("hdfs://"):  # Beam lists only one level of it, so files would be missed.
            raise OSError(errno.EPROTONOSUPPORT, "recprep does not use hdfs://. Mount it, and give that path", path)
        try:
            self._system = FileSystems.get_filesystem(path)
        except ValueError:
            problem = "Beam has no file system for this scheme (azfs needs apache-beam[azure])"
            raise OSError(errno.EPROTONOSUPPORT, problem, path) from None

    def open_read(self, path: str) -> io.BufferedIOBase:
        if not self._system.exists(path):
            raise FileNotFoundError(errno.ENOENT, "No such file", path)
        return self._system.open(path, compression_type=CompressionTypes.UNCOMPRESSED)

    def stat(self, path: str) -> File | None:
        if not self._system.exists(path):
            return None
        found = self._system.metadata(path)
        return File(path, found.size_in_bytes, found.last_updated_in_seconds)

    def walk(self, folder: str, descend: Callable[[str], bool] | None) -> Iterator[File]:
        for found in self._system.match([f"{glob.escape(folder)}/**"])[0].metadata_list:
            if not found.path.endswith("/"):
                yield File(found.path, found.size_in_bytes, found.last_updated_in_seconds)

    def _refuse(self, *arguments: Any, **_: Any) -> NoReturn:
        raise OSError(errno.EROFS, "recprep writes only to a disk, gs:// or s3://", arguments[0])

    create = move = delete = _refuse
