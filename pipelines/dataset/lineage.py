"""What a day descends from, and whether one of those days has been replaced since."""

import hashlib
import json
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache

from pydantic import BaseModel

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import read_manifest
from recprep.schemas.errors import DatasetError
from recprep.schemas.manifest import Ancestor, Manifest
from recprep.schemas.names import listed

IDENTITY = "verify/identity.json"
REMEMBERED_RUNS = 1000


class Identity(BaseModel, defer_build=True):
    """It is a file of its own, since opening a day reads that of each ancestor."""

    content: str
    """Equal for two datasets with the same shards, fit and state."""
    job: str = ""
    """Equal for two datasets that are made of the same config, files and earlier dataset."""


def content_digest(manifest: Manifest, checksums: Mapping[str, tuple[int, int]]) -> str:
    shards = [(shard.path, shard.crc32c) for split in manifest.splits.values() for shard in split.shards]
    state = sorted(pair for pair in checksums.items() if pair[0].startswith("state/"))
    return hashlib.sha256(json.dumps([shards, manifest.fit_digest, state]).encode()).hexdigest()[:16]


def identity_of(folder: str) -> Identity:
    """Raises `DatasetError` if there is no dataset."""
    try:
        return Identity.model_validate_json(storage.read(path := storage.join(folder, IDENTITY)))
    except (FileNotFoundError, NotADirectoryError):
        return Identity(content=content_digest(read_manifest(folder), {}))  # An earlier release wrote it.
    except ValueError:
        raise DatasetError(f"{path} is damaged. Restore it, or run that day again with --overwrite") from None


def descent(folder: str, earlier: str, manifest: Manifest) -> list[Ancestor]:
    """For a dataset in `folder` that continues the one in `earlier`, whose `manifest` is given."""
    ancestors = [(_real(earlier), identity_of(earlier).content), *_ancestors(earlier, manifest)]
    return [
        Ancestor(folder=_relative(at, _real(folder)), content=content) for at, content in ancestors[:REMEMBERED_RUNS]
    ]


def require_current(days: Iterable[tuple[str, Manifest]]) -> None:
    """Refuses a day while the folder of an ancestor holds a dataset that is neither that one nor its descendant."""
    descents = [(folder, _ancestors(folder, manifest)) for folder, manifest in days if manifest.descends_from]
    folders = list({at for _, ancestors in descents for at, _ in ancestors})
    found, forebears = dict(zip(folders, storage.each_brief(_content, folders), strict=True)), cache(_forebears)
    for folder, ancestors in reversed(descents):
        for age, (at, content) in reversed(list(enumerate(ancestors))):
            # A series may take turns among a few folders, for longer than it remembers.
            if found[at] not in (None, content) and forebears(at).isdisjoint([content, ancestors[0][1]]):
                raise _stale(at, [*(each for each, _ in reversed(ancestors[:age])), folder], content)


def require_rows_once(days: Sequence[tuple[str, Manifest]]) -> None:
    """Refuses a rebuild together with a day whose rows it has written again."""
    for folder, rebuild in days:
        if not (rebuild.rebuilt and (span := rebuild.covered[""].span)):
            continue
        ancestors = {each.content for each in rebuild.descends_from}
        inside = [at for at, day in days if day.rows.written and _reaches_past(day, rebuild, span[0])]
        if replaced := [at for at in inside if at != folder and _content(at) in ancestors]:
            raise DatasetError(
                f"{folder} is a rebuild, which has the rows of {listed(replaced)} again. Leave out one or the other"
            )


def _reaches_past(day: Manifest, rebuild: Manifest, start: int) -> bool:
    """`start` is the rebuild's. An earlier release recorded only where a day's window ends."""
    if "" in day.covered and (span := day.covered[""].span):
        return span[1] > start
    return bool(day.until and rebuild.until and rebuild.until - day.until < timedelta(rebuild.covered[""].days))


def _stale(replaced: str, later: Sequence[str], content: str) -> DatasetError:
    """The `later` days that have been run again since no longer descend from the old `content`."""
    rerun = [at for at in later[:-1] if _content(at) is None or content in _forebears(at)]
    return DatasetError(
        f"{later[-1]} descends from {replaced}, which has been replaced since, so its ids and state are stale. "
        f"Run these again with --overwrite, in this order: {', '.join([*rerun, later[-1]])}"
    )


def _content(folder: str) -> str | None:
    """None for a day that has been deleted, or that this user may not read."""
    try:
        return identity_of(folder).content
    except (DatasetError, PermissionError):
        return None


def _forebears(folder: str) -> set[str]:
    """The contents of the days that the one in `folder` descends from."""
    try:
        return {each.content for each in read_manifest(folder).descends_from}
    except DatasetError:
        return set()


def _ancestors(folder: str, manifest: Manifest) -> list[tuple[str, str]]:
    store, path = _divided(_real(folder))

    def whole(at: str) -> str:
        return store + posixpath.normpath(posixpath.join(path, at)) if at.startswith(".") else at

    return [(whole(each.folder), each.content) for each in manifest.descends_from]


def _relative(target: str, folder: str) -> str:
    """So that a series can be moved or copied as a whole."""
    (store, path), (own_store, own_path) = _divided(target), _divided(folder)
    return f"./{posixpath.relpath(path, own_path)}" if store == own_store else storage.without_credentials(target)


def _divided(folder: str) -> tuple[str, str]:
    """A bucket, or nothing for the disk, and the path in it."""
    if storage.is_local(folder):
        return "", folder
    scheme, _, bucket, *names = folder.split("/")
    return f"{scheme}//{bucket}", "/" + "/".join(names)


def _real(folder: str) -> str:
    return os.path.realpath(folder) if storage.is_local(folder) else folder
