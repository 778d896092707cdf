"""One dataset, or the datasets of several days that are read as one."""

import fnmatch
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import locate, read_manifest
from recprep.pipelines.dataset.lineage import require_current, require_rows_once
from recprep.pipelines.dataset.stored_config import meaningful_config
from recprep.schemas.errors import ConfigError, DatasetError
from recprep.schemas.features import Schema
from recprep.schemas.manifest import MANIFEST, Manifest, Split
from recprep.schemas.names import suggest
from recprep.schemas.output import TRAIN

Folder = str | os.PathLike[str]
Folders = Folder | Sequence[Folder]

_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True, eq=False)
class Day:
    """A split of one dataset."""

    folder: str
    manifest: Manifest
    name: str

    @property
    def split(self) -> Split:
        return self.manifest.splits[self.name]

    @cached_property
    def dataset(self) -> Any:
        from recprep.pipelines.dataset.meanings import Dataset

        return Dataset(self.folder, self.manifest)

    @property
    def content(self) -> tuple[object, ...]:
        """The same for a dataset behind a link, at another URL, or as a copy."""
        return tuple((shard.rows, shard.crc32c) for each in self.manifest.splits.values() for shard in each.shards)


def list_folders(folders: Folders) -> list[str]:
    """In the given order, and a glob's matches by name."""
    found: list[str] = []
    for pattern in map(locate, [folders] if isinstance(folders, str | os.PathLike) else folders):
        literal = not _WILDCARD.search(pattern) or storage.stat(storage.join(pattern, MANIFEST))
        found += [pattern] if literal else _matches(pattern)
    if not found:
        raise ConfigError("folder: the list is empty. Give at least one dataset.")
    return found


def _matches(pattern: str) -> list[str]:
    """Also a folder whose job has not ended, which then fails to open, instead of its day going unnoticed."""
    parts = pattern.split("/")
    root = "/".join(parts[: next(at for at, part in enumerate(parts) if _WILDCARD.search(part))])

    def fits(path: str) -> bool:
        return all(map(fnmatch.fnmatchcase, path.split("/"), parts))

    files = storage.walk(root, lambda folder: folder.count("/") <= len(parts) and fits(folder))
    inside = [file.path.split("/") for file in files if file.path.count("/") >= len(parts) and fits(file.path)]
    if not inside:
        raise DatasetError(f"{pattern} is not a dataset, and matches no folder. Check the path.")
    return sorted({"/".join(path[: len(parts)]) for path in inside})


def open_days(folders: Folders, split: str | None) -> list[Day]:
    manifests = storage.each(read_manifest, found := list_folders(folders))
    require_current(opened := list(zip(found, manifests, strict=True)))
    require_rows_once(opened)
    if split is None:
        split = next(iter(manifests[-1].splits)) if len(manifests[-1].splits) == 1 else TRAIN
    days = [Day(folder, manifest, split) for folder, manifest in zip(found, manifests, strict=True)]
    for day in days:
        if split not in day.manifest.splits:
            raise ConfigError(f"split: {day.folder} has no split {split!r}.{suggest(split, day.manifest.splits)}")
        if (rows := sum(shard.rows for shard in day.split.shards)) != day.split.rows:
            raise DatasetError(
                f"{day.folder}/{MANIFEST} is damaged: the shards of {split!r} hold {rows:,} rows, "
                f"not {day.split.rows:,}. Copy it again, or rerun the job that wrote it."
            )
    return days


def check_days(days: Sequence[Day], wanted: Schema) -> None:
    """Refuses an earlier day that lacks a wanted column, or whose values mean other things than the last day's."""
    *earlier, last = days
    for day in earlier:
        stored = day.manifest.schema.columns
        for name, feature in wanted.columns.items():
            if stored.get(name) != feature:
                or_else = ", or name the other `features`" if name in wanted.features else ""
                raise ConfigError(
                    f"folder: {name!r} is {feature} in {last.folder} but {stored.get(name, 'absent')} in "
                    f"{day.folder}. Leave that day out{or_else}."
                )
        if change := first_change(day, last, wanted.features):
            raise DatasetError(
                f"{day.folder} and {last.folder} disagree on {change}. "
                "List days oldest first, and write each with --continue-from the one before."
            )
    if len({sum(use.reused for use in day.manifest.vocabularies.values()) for day in days}) > 1:
        from recprep.pipelines.dataset.reused_ids import require_one_meaning  # Arrow is slow to import.

        require_one_meaning([day.dataset for day in days], wanted.columns)


def first_change(old: Day, new: Day, features: Collection[str]) -> str | None:
    """The first of the `features`, the labels and the splits that means something else in `new`, in words."""
    ours, theirs = old.manifest, new.manifest
    if theirs.holds_fit_of(ours) and _meaning(ours) == _meaning(theirs):
        return None
    from recprep.pipelines.dataset.meanings import changes_between  # Arrow is slow to import.

    for name, difference in changes_between(old.dataset, new.dataset, features):
        return f"{name!r}: {difference.between(old.folder, new.folder)}"
    return None


def _meaning(manifest: Manifest) -> object:
    return manifest.definitions or meaningful_config(manifest)
