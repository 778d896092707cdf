"""Any file system that Beam has."""

import contextlib
import io
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from recprep.pipelines.storage.base import File


class BeamFileSystem:
    def open_read(self, path: str) -> io.BufferedIOBase:
        if not FileSystems.exists(path):
            raise FileNotFoundError(2, "No such file", path)
        return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        folder, name = path.rsplit("/", 1)
        partial = f"{folder}/.{name}.{uuid.uuid4().hex}"
        try:
            with FileSystems.create(partial, compression_type=CompressionTypes.UNCOMPRESSED) as stream:
                yield stream
            self.move(partial, path)
        except BaseException:
            self.delete(partial)
            raise

    def stat(self, path: str) -> File | None:
        if not FileSystems.exists(path):
            return None
        found = FileSystems.get_filesystem(path).metadata(path)
        return File(path, found.size_in_bytes, found.last_updated_in_seconds)

    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]:
        for found in FileSystems.match([f"{folder}/**"])[0].metadata_list:
            if not found.path.endswith("/"):
                yield File(found.path, found.size_in_bytes, found.last_updated_in_seconds)

    def move(self, source: str, target: str) -> None:
        FileSystems.rename([source], [target])

    def delete(self, path: str) -> None:
        if FileSystems.exists(path):
            FileSystems.delete([path])

    def delete_tree(self, folder: str) -> None:
        if paths := [file.path for file in self.walk(folder, lambda _: True)]:
            FileSystems.delete(paths)
