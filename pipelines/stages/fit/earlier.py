"""The fit of the dataset that a job continues. Vocabularies grow from it, and other statistics stay as they were."""

from typing import Any

from recprep.pipelines.dataset import fit_files
from recprep.pipelines.runners.job import Job
from recprep.transforms.analyzers.base import Fitted

EARLIER = "earlier"
"""The folder, among the job's own, that holds a copy of what it needs of that dataset."""


def earlier_statistics(job: Job) -> dict[str, dict[str, Any]]:
    """Empty for a job that continues none."""
    return job.shared(EARLIER, lambda: fit_files.read_statistics(job.path(EARLIER, fit_files.FIT_FOLDER)))


def earlier_fit(job: Job, entry: str) -> Fitted | None:
    def read() -> Fitted:
        folder = job.path(EARLIER, fit_files.FIT_FOLDER)
        tokens = fit_files.read_vocabulary(folder, found) if "tokens" in found else None
        return Fitted(found, tokens)

    found = earlier_statistics(job).get(entry, {})
    return job.shared(f"{EARLIER} {entry}", read) if found else None
