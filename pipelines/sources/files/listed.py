"""Holds a data file against what its table's metadata says of it."""

import io

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile
from recprep.schemas.errors import DataError

_FORMATS = {"delta": "Delta", "iceberg": "Iceberg"}


def open_as_listed(file: InputFile) -> io.BufferedIOBase:
    """Refuses a file of a snapshot that is gone, or has another size. The open file tells that without a request."""
    if file.source not in _FORMATS:
        return storage.open_read(file.path)
    try:
        stored = storage.open_read(file.path)
    except FileNotFoundError:
        raise _changed(file, "is missing") from None
    if (size := stored.seek(0, io.SEEK_END)) != file.size:
        stored.close()
        raise _changed(file, f"has {size:,}")
    stored.seek(0)
    return stored


def _changed(file: InputFile, state: str) -> DataError:
    return DataError(
        f"{file.path}: the {_FORMATS[file.source]} table lists this file with {file.size:,} bytes, and it {state}. "
        "Restore the file, or write its partition again."
    )
