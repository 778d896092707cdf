"""`recprep.fit_of`."""

import os

from recprep.pipelines.dataset.folder import locate
from recprep.pipelines.dataset.meanings import Dataset
from recprep.transforms.core.fit import Fit


def fit_of(dataset: str | os.PathLike[str]) -> Fit:
    """A dataset's vocabularies and statistics, for `recprep.transforms.ApplyOperations`."""
    opened = Dataset.open(locate(dataset))
    if not opened.manifest.fit_digest:
        return Fit()
    return opened.fit()
