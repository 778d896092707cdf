"""Checksums of a dataset's graphs and fit. They stay out of the manifest, since no two SavedModels are the same."""

import json
from collections.abc import Mapping

import google_crc32c

from recprep.pipelines import storage
from recprep.schemas.errors import DatasetError

CHECKSUMS = "verify/checksums.json"
_REMEDY = "Copy the dataset again, or run its job again"


def size_and_crc32c(path: str) -> tuple[int, int]:
    size = crc = 0
    with storage.open_read(path) as stream:
        while block := stream.read(1 << 20):
            size, crc = size + len(block), google_crc32c.extend(crc, block)
    return size, crc


def write_checksums(folder: str, files: Mapping[str, str]) -> None:
    """`files` gives each one's path by its name in the dataset. Those that only people read are left out."""
    covered = (name for name in files if not name.startswith(("rejects/", CHECKSUMS, "report.")))
    found = {name: size_and_crc32c(files[name]) for name in covered}
    storage.write(storage.join(folder, CHECKSUMS), json.dumps(found).encode())


class CheckedFiles:
    """Gives a dataset's file only once it has passed its checksum."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        try:
            self._recorded = dict(json.loads(storage.read(storage.join(folder, CHECKSUMS))))
        except (FileNotFoundError, ValueError, TypeError):
            raise DatasetError(f"{storage.join(folder, CHECKSUMS)} is missing or damaged. {_REMEDY}") from None

    def read(self, name: str) -> bytes:
        path = storage.join(self.folder, name)
        try:
            content = storage.read(path)
        except FileNotFoundError:
            raise DatasetError(f"{path} is missing. {_REMEDY}") from None
        if [len(content), google_crc32c.value(content)] != self._recorded.get(name):
            raise DatasetError(f"{path} fails its checksum. {_REMEDY}")
        return content
