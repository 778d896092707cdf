"""Whether two datasets mean the same by their values: their definitions, and what was fitted for them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.checksums import CheckedFiles
from recprep.pipelines.dataset.folder import read_manifest
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.definitions import CompareFits, Comparison, Definition, Definitions, Difference
from recprep.schemas.errors import DatasetError
from recprep.schemas.manifest import MANIFEST, Manifest
from recprep.transforms.core.fit import Fit
from recprep.transforms.features.preprocessing_fn import ENTRY

SPLITS = "splits"
_SCALES = {"count", "mean", "deviation", "min", "max"}


@dataclass(frozen=True)
class Dataset:
    folder: str
    manifest: Manifest
    today: Config | None = None
    """The config of the job that continues it."""

    @classmethod
    def open(cls, folder: str, today: Config | None = None) -> "Dataset":
        return cls(folder, read_manifest(folder), today)

    @cached_property
    def files(self) -> CheckedFiles:
        return CheckedFiles(self.folder)

    @cached_property
    def statistics(self) -> dict[str, dict[str, Any]]:
        return fit_files.checked_statistics(self.files, self.manifest) if self.manifest.fit_digest else {}

    @cached_property
    def definitions(self) -> Definitions:
        if self.manifest.definitions is None:
            from recprep.pipelines.dataset.released import released_definitions  # It needs the whole compiler.

            return released_definitions(self.folder, self.manifest, self.statistics, self.today)
        try:
            return Definitions.model_validate(self.manifest.definitions)
        except pydantic.ValidationError as error:
            raise DatasetError(f"{self.folder}/{MANIFEST} is damaged: {error}") from None

    def fit(self) -> Fit:
        for name in self.manifest.files:
            if name.startswith(f"{fit_files.FIT_FOLDER}/"):
                self.files.require(name)
        return fit_files.read_fit(storage.join(self.folder, fit_files.FIT_FOLDER), self.definitions)

    def copy_fit(self, target: str) -> None:
        if self.manifest.fit_digest:
            self.files.copy(self.manifest.files, fit_files.FIT_FOLDER, target)

    def vocabulary(self, entry: str) -> pa.RecordBatch:
        found = self.statistics[entry]
        content = self.files.read(f"{fit_files.FIT_FOLDER}/{found['file']}")
        return fit_files.read_vocabulary(pa.BufferReader(content), found)

    def function_vocabularies(self) -> dict[str, bytes]:
        """The files that tensorflow-transform wrote for a `preprocessing_fn`, each with a token a line."""
        assets = f"{fit_files.FIT_FOLDER}/{ENTRY}/transform_fn/assets/"
        names = (name for name in self.manifest.files if name.startswith(assets))
        return {name.removeprefix(assets): self.files.read(name) for name in names}


class Change(NamedTuple):
    name: str
    """A feature, a task, or `SPLITS`."""
    difference: Difference


def changes(
    old: Definitions, new: Definitions, fits: CompareFits, features: Collection[str] | None = None, splits: bool = True
) -> Iterator[Change]:
    """Each feature and label that both have and that has changed its meaning, and then the rule for the `splits`."""
    comparison = Comparison(old, new, fits)
    wanted = {name: column for name, column in old.features.items() if features is None or name in features}
    for before, after in ((wanted, new.features), (old.labels, new.labels)):
        for name in filter(after.__contains__, before):
            if difference := comparison.difference(before[name], after[name]):
                yield Change(name, difference)
    if not splits or (old.split is None and new.split is None):
        return
    if old.split is None or new.split is None:
        rules = ("no split by a key" if each.split is None else "a split by a key" for each in (old, new))
        yield Change(SPLITS, Difference(*rules))
    elif difference := comparison.difference(old.split, new.split):
        yield Change(SPLITS, difference)


def changes_between(
    old: Dataset, new: Dataset, features: Collection[str] | None = None, rescaling: bool = False
) -> Iterator[Change]:
    """What a model of `new` would misread in `old`. With `rescaling`, a mean or a range may have been fitted anew."""
    shares_fit = new.manifest.holds_fit_of(old.manifest)

    def fits(before: Definition, after: Definition) -> Difference | None:
        if shares_fit and before.fit == after.fit:
            return None
        return _fitted_apart(old, before.fit or "", new, after.fit or "", rescaling)

    # A dataset without a train split, such as one that is made for a test, trains on no key.
    both_train = all(TRAIN in each.manifest.splits for each in (old, new))
    return changes(old.definitions, new.definitions, fits, features, both_train)


def _fitted_apart(old: Dataset, old_entry: str, new: Dataset, new_entry: str, rescaling: bool) -> Difference | None:
    was, now = old.statistics.get(old_entry, {}), new.statistics.get(new_entry, {})
    if "tokens" in was and "tokens" in now:
        moved = _moved_tokens(old, old_entry, new, new_entry)
        return Difference(f"{was['tokens']:,} tokens", f"other ids for {moved:,} of them") if moved else None
    differing = sorted(key for key in was.keys() & now.keys() - {fit_files.RECIPES, "count"} if was[key] != now[key])
    if not differing or (rescaling and _SCALES.issuperset(differing)):
        return None
    if rescaling and old_entry == ENTRY:
        later = new.function_vocabularies()
        moved_in = (
            name
            for name, tokens in old.function_vocabularies().items()
            if not later.get(name, tokens).startswith(tokens)
        )
        return next((Difference(f"the vocabulary {name!r}", "other ids in it") for name in moved_in), None)
    return Difference("its own fit", f"one with other {' and '.join(differing)}")


def _moved_tokens(old: Dataset, old_entry: str, new: Dataset, new_entry: str) -> int:
    """How many tokens of a vocabulary lost their id. One that was erased, and whose id stays unused, has not."""
    before, after = old.statistics[old_entry], new.statistics[new_entry]
    if before["digest"] == after["digest"] and before.get("next_id") == after.get("next_id"):
        return 0
    was, now = old.vocabulary(old_entry), new.vocabulary(new_entry)
    ids = now["id"].take(pc.index_in(was["token"], now["token"]))
    unused = pc.and_(pc.invert(pc.is_in(was["id"], now["id"])), pc.less(was["id"], after.get("next_id", 0)))
    return len(was) - pc.equal(was["id"], ids).true_count - pc.and_(unused, ids.is_null()).true_count
