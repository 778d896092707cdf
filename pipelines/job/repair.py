"""`--overwrite` in a series: the ids that the replaced day gave out stay, since a model may have learnt them."""

import contextlib

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.lineage import identity_of
from recprep.pipelines.dataset.meanings import Dataset
from recprep.pipelines.job.spec import JobSpec
from recprep.schemas.definitions import unfitted_entries
from recprep.schemas.errors import DatasetError


def copy_given_ids(spec: JobSpec, output: str, target: str) -> None:
    """Copies into `target` those vocabularies of the dataset in `output` that the job fits in just the same way.

    One that is damaged cannot be kept, and running the day again is the remedy for that.
    """
    storage.delete_tree(target)
    if not (spec.fits and (spec.earlier or spec.plan.config.keep_state)):
        return
    with contextlib.suppress(DatasetError):
        replaced, wanted = Dataset.open(output), spec.record.definitions
        ancestors = spec.earlier.manifest.descends_from if spec.earlier else ()
        if identity_of(output).content in (each.content for each in ancestors):  # Its folder is only used again.
            return
        # A first day is run again to try such options, and a later one to mend it with today's config.
        ignored = ("capacity", "expire", *(("min_count", "top_k") if spec.earlier else ()))
        changed = {entry for entry, _ in unfitted_entries(replaced.definitions, wanted, ignored)}
        same = {entry: found for entry, found in replaced.statistics.items() if entry in wanted.fitted.keys() - changed}
        fitted = [(entry, found, replaced.vocabulary(entry)) for entry, found in same.items() if "tokens" in found]
        fit_files.write_pass(storage.join(target, fit_files.FIT_FOLDER), "replaced", fitted)
