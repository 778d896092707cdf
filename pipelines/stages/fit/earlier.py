"""The fit of the dataset that a job continues. Vocabularies grow from it, and other statistics stay as they were."""

import json
from typing import Any

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files, used_ids
from recprep.pipelines.dataset.folder import read_manifest
from recprep.pipelines.runners.job import Job
from recprep.schemas.manifest import Manifest
from recprep.transforms.analyzers.base import Fitted

EARLIER = "earlier"
"""The folder, among the job's own, that holds a copy of what it needs of that dataset."""
REPLACED = "replaced"
"""The same for the day that it repairs."""
USUAL = "verify/usual.json"
"""In a day that lacks a log: the manifest of the last one that had all."""


def earlier_statistics(job: Job, copy: str = EARLIER) -> dict[str, dict[str, Any]]:
    """Empty for a job that continues none."""
    return job.shared(copy, lambda: fit_files.read_statistics(job.path(copy, fit_files.FIT_FOLDER)))


def earlier_fit(job: Job, entry: str, copy: str = EARLIER) -> Fitted | None:
    def read() -> Fitted:
        if "tokens" not in found:
            return Fitted(found)
        with storage.open_read(job.path(copy, fit_files.FIT_FOLDER, found["file"])) as stream:
            tokens = fit_files.read_vocabulary(stream, found)
        return Fitted(found, used_ids.with_idle_reset(tokens, _used(job, copy).get(entry)))

    found = earlier_statistics(job, copy).get(entry, {})
    return job.shared(f"{copy} {entry}", read) if found else None


def earlier_manifest(job: Job) -> Manifest | None:
    def read() -> Manifest | None:
        return read_manifest(job.path(EARLIER)) if job.continues else None

    return job.shared("earlier manifest", read)


def _used(job: Job, copy: str) -> dict[str, str]:
    path = job.path(copy, used_ids.USED_IDS)
    return job.shared(path, lambda: json.loads(storage.read(path)) if storage.stat(path) else {})
