"""Logs that say which of a folder's files their writer committed: Spark Structured Streaming's, and Databricks'.

A writer that failed, or is still running, leaves files beside those, and its next attempt writes their rows again.
"""

import itertools
import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from urllib.parse import unquote

from recprep.pipelines import storage
from recprep.pipelines.sources.files.patterns import FilePattern
from recprep.pipelines.sources.files.twins import canonical
from recprep.pipelines.storage import File
from recprep.schemas.errors import DataError

_STREAM_LOG = "_spark_metadata"
_BATCH = re.compile(r"(\d+)(\.compact)?")
_TRANSACTION = re.compile(r"-tid-(-?\d+)-")


class CommitLogs:
    """Reads each log once, so that all folders of an input are seen as of one commit."""

    def __init__(self) -> None:
        self._streams: dict[str, _StreamLog | None] = {}
        self.left_out: list[str] = []
        """The paths of the files that were not committed, or were removed by a later commit."""

    def committed(self, pattern: FilePattern, files: Sequence[File]) -> list[File]:
        """Those of the pattern's `files` that Spark would read."""
        logs = {storage.parent(folder) for folder in pattern.folders if folder.endswith(f"/{_STREAM_LOG}")}
        above = self._stream_above(pattern) if files else None
        if not (logs or above or any("-tid-" in file.path for file in files)):
            return sorted(files)
        by_stream = defaultdict[_StreamLog | None, list[File]](list)
        for folder, inside in _by_folder(files).items():
            nearest = max((top for top in logs if f"{folder}/".startswith(f"{top}/")), key=len, default=None)
            by_stream[self._stream(nearest) if nearest else above] += inside
        kept = {
            file for log, inside in by_stream.items() for file in (log.committed(pattern, inside) if log else inside)
        }
        if in_transactions := [file for file in kept if _TRANSACTION.search(_name(file.path))]:
            kept -= _left_out_by_databricks(pattern, in_transactions)
        self.left_out += [file.path for file in files if file not in kept]
        return sorted(kept)

    def _stream_above(self, pattern: FilePattern) -> "_StreamLog | None":
        """The log of a stream of which the pattern names one file, or one partition."""
        folder = canonical(pattern.root)
        stream = self._stream(folder) if pattern.is_file else None
        while not stream and "=" in _name(folder):
            folder = storage.parent(folder)
            stream = self._stream(folder)
        return stream

    def _stream(self, folder: str) -> "_StreamLog | None":
        if folder not in self._streams:
            log = storage.join(folder, _STREAM_LOG)
            try:
                names = [_name(file.path) for file in storage.walk(log)]
            except PermissionError:  # A user need not have access above the inputs.
                if os.path.isdir(log):
                    raise
                names = []
            # On a disk, the log's folder is there before the first commit.
            found = _StreamLog(log, names) if names or os.path.isdir(log) else None
            self._streams.setdefault(folder, found)  # Another thread may have read it meanwhile.
        return self._streams[folder]


class _StreamLog:
    """A file for each batch lists what it added. Every few batches, one that ends in `.compact` lists all so far."""

    def __init__(self, log: str, names: Iterable[str]) -> None:
        batches = {int(match[1]): match[0] for match in map(_BATCH.fullmatch, sorted(names)) if match}
        first = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
        numbers = range(first, max(batches, default=-1) + 1)
        for number in (number for number in numbers if number not in batches):
            raise DataError(
                f"{log}: the commit log of Spark Structured Streaming lacks batch {number}, so nothing tells which "
                "files hold its rows. Restore that file."
            )
        # The log has the paths as the writer saw them. A file's name is unique, and stays when the folder is moved.
        self._folders: dict[str, str] = {}
        self._sizes: dict[str, dict[str, int]] = defaultdict(dict)
        for entries in storage.each_brief(_read_batch, [storage.join(log, batches[number]) for number in numbers]):
            for path, size in entries:
                folder, name = posixpath.split(path)
                self._folders[name], self._sizes[folder][name] = folder, size

    def committed(self, pattern: FilePattern, files: Sequence[File]) -> list[File]:
        """All the committed files that the pattern matches. `files` are those of the stream that it has listed."""
        listed = {file.path: file for file in files if _name(file.path) in self._folders}
        moves = {_tops(self._folders[_name(path)], storage.parent(path)) for path in listed}
        kept: dict[str, File] = {}
        for (logged_top, top), (folder, sizes) in itertools.product(moves, self._sizes.items()):
            here = top + folder.removeprefix(logged_top)
            if f"{folder}/".startswith(f"{logged_top}/") and f"{here}/".startswith(f"{pattern.root}/"):
                wanted = {f"{here}/{name}": size for name, size in sizes.items() if size}
                kept |= {path: _whole(path, size, listed) for path, size in wanted.items() if pattern.takes(path)}
        return list(kept.values())


def _tops(logged: str, found: str) -> tuple[str, str]:
    """A folder as the writer saw it and as it is now, without the partitions that both end in."""
    while "=" in _name(found) and _name(found) == _name(logged):
        logged, found = storage.parent(logged), storage.parent(found)
    return logged, found


def _whole(path: str, size: int, listed: Mapping[str, File]) -> File:
    found = listed.get(path)
    if not found or found.size != size:
        found = storage.stat(path)  # A running stream may have finished it since the listing.
    if not found or found.size != size:
        state = f"has {found.size:,}" if found else "is missing"
        raise DataError(
            f"{path}: Spark Structured Streaming committed this file with {size:,} bytes, and it {state}. Restore it, "
            "or name only the partitions that are whole. To read all files as they are, committed or not, copy them "
            f"without {_STREAM_LOG}."
        )
    return found


def _read_batch(path: str) -> list[tuple[str, int]]:
    try:
        version, *lines = storage.read(path).splitlines()
        if version != b"v1":
            raise ValueError(f"it starts with {version[:20]!r}, not v1")
        return [(unquote(entry["path"]), entry["size"]) for entry in map(json.loads, lines)]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{path}: this part of the commit log of Spark Structured Streaming cannot be read ({error}). Restore it."
        ) from None


def _left_out_by_databricks(pattern: FilePattern, files: Collection[File]) -> set[File]:
    """A transaction puts `_started_ID` in each folder, then files with `-tid-ID-`, then `_committed_ID`.

    VACUUM deletes what is not to be read, and later the markers. So a file without any marker is read.
    """
    beside = storage.walk(pattern.root, lambda _: False) if pattern.is_file else pattern.beside
    folders = _by_folder(files)
    markers = [file.path for file in beside if storage.parent(file.path) in folders]
    started = {path for path in markers if _name(path).startswith("_started_")}
    paths = [path for path in markers if _name(path).startswith("_committed_")]
    commits = dict(zip(paths, storage.each_brief(_read_commit, paths), strict=True))
    removed = set[str]().union(*(gone for _, gone in commits.values()))
    left_out = set()
    for file in files:
        folder, transaction = storage.parent(file.path), _TRANSACTION.findall(_name(file.path))[0]
        if commit := commits.get(f"{folder}/_committed_{transaction}"):
            is_committed = file.path in commit[0]
        else:
            is_committed = f"{folder}/_started_{transaction}" not in started
        if file.path in removed or not is_committed:
            left_out.add(file)
    return left_out


def _read_commit(path: str) -> tuple[set[str], set[str]]:
    """The paths that a transaction added, and those that it removed."""
    folder = storage.parent(path)
    try:
        commit = json.loads(storage.read(path))
        added, removed = ({f"{folder}/{name}" for name in commit.get(key, ())} for key in ("added", "removed"))
        return added, removed
    except (ValueError, AttributeError, TypeError) as error:
        raise DataError(
            f"{path}: this part of Databricks' commit log cannot be read ({error}). "
            "Restore it, or have Databricks copy the rows to another folder."
        ) from None


def _by_folder(files: Iterable[File]) -> dict[str, list[File]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.path.rpartition("/")[0]].append(file)
    return folders


def _name(path: str) -> str:
    return path.rpartition("/")[2]
