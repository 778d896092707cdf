"""Opening a dataset's folder."""

import os

from recprep.pipelines import storage
from recprep.schemas.errors import DatasetError
from recprep.schemas.manifest import MANIFEST, Manifest
from recprep.schemas.model import resolve

WORK_FOLDER = "_recprep_work"
"""Where a running job keeps its files, inside the output folder."""
SHOWN_REPORT = f"{WORK_FOLDER}/shown-report"
"""It lists the files of the report that a run has left in place of a dataset."""


def locate(folder: str | os.PathLike[str]) -> str:
    """A folder as the user gave it, as an absolute path or URL."""
    return str(resolve(os.fspath(folder) or ".", "")).rstrip("/")


def read_manifest(folder: str) -> Manifest:
    path = storage.join(folder, MANIFEST)
    try:
        return Manifest.from_json(storage.read(path), path)
    except (FileNotFoundError, NotADirectoryError):
        if storage.is_local(folder) and os.path.isdir(folder) and os.path.isfile(f"{folder}/../{MANIFEST}"):
            raise DatasetError(
                f"{folder} is only a part of a dataset. Give its folder, {storage.parent(folder)}."
            ) from None
        if storage.stat(storage.join(folder, SHOWN_REPORT)):
            raise DatasetError(
                f"{folder} is not a dataset yet: its run was not as expected. Read its report, then mend the logs and "
                "run it again, or repeat its command with --accept."
            ) from None
        raise DatasetError(
            f"{folder} is not a dataset: it has no {MANIFEST}. Check the path, and that the job that writes it ended."
        ) from None


def open_manifest(folder: str | os.PathLike[str]) -> Manifest:
    """The manifest of the dataset in `folder`: its schema, with each id feature's cardinality, and its row counts."""
    return read_manifest(locate(folder))
