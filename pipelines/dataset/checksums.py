"""Checksums of a dataset's graphs and fit. They stay out of the manifest, since no two SavedModels are the same."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from copy import copy as shallow_copy
from typing import BinaryIO

import google_crc32c

from recprep.pipelines import storage
from recprep.schemas.errors import DatasetError

CHECKSUMS = "verify/checksums.json"


def size_and_crc32c(path: str, copy: BinaryIO | None = None) -> tuple[int, int]:
    size = crc = 0
    with storage.open_read(path) as stream:
        while block := stream.read(1 << 20):
            size, crc = size + len(block), google_crc32c.extend(crc, block)
            if copy:
                copy.write(block)
    return size, crc


def checksums_of(files: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    """`files` gives each one's path by its name in the dataset. Hidden ones, and those for people, are left out."""
    shown = (name for name in files if "/." not in f"/{name}")
    covered = [name for name in shown if not name.startswith(("rejects/", CHECKSUMS, "report."))]
    return dict(zip(covered, storage.each_brief(size_and_crc32c, [files[name] for name in covered]), strict=True))


def write_checksums(folder: str, found: Mapping[str, tuple[int, int]]) -> None:
    storage.write(storage.join(folder, CHECKSUMS), json.dumps(found).encode())


class CheckedFiles:
    """The one way to take a file from a dataset: none is given before it has passed its checksum."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        try:
            self._recorded = dict(json.loads(storage.read(storage.join(folder, CHECKSUMS))))
        except (FileNotFoundError, ValueError, TypeError):
            raise self._refusal(CHECKSUMS, "is missing or damaged") from None

    def only(self, name: str) -> "CheckedFiles":
        """The same for one file, which is small enough to send to a worker."""
        narrowed = shallow_copy(self)
        narrowed._recorded = {name: self._recorded.get(name)}
        return narrowed

    def read(self, name: str) -> bytes:
        with self._opening(name) as path:
            content = storage.read(path)
        self._compare(name, len(content), google_crc32c.value(content))
        return content

    def require(self, name: str, copy: BinaryIO | None = None) -> None:
        """For a file that may be too large for memory."""
        with self._opening(name) as path:
            self._compare(name, *size_and_crc32c(path, copy))

    def copy(self, names: Iterable[str], below: str, target: str) -> None:
        """Copies those of the files that lie in the folder `below` into `target`."""
        for name in names:
            if name.startswith(f"{below}/"):
                with storage.create(storage.join(target, name[len(below) + 1 :])) as copy:
                    self.require(name, copy)

    @contextlib.contextmanager
    def _opening(self, name: str) -> Iterator[str]:
        try:
            yield storage.join(self.folder, name)
        except FileNotFoundError:
            raise self._refusal(name, "is missing") from None

    def _compare(self, name: str, size: int, crc: int) -> None:
        if [size, crc] != self._recorded.get(name):
            raise self._refusal(name, f"fails its checksum in {CHECKSUMS}")

    def _refusal(self, name: str, problem: str) -> DatasetError:
        return DatasetError(
            f"{storage.join(self.folder, name)} {problem}. Restore it, or run the job that wrote {self.folder} again "
            "with --overwrite"
        )
