"""The files that a job reads, in the order that it reads them."""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import filterfalse, takewhile
from typing import NamedTuple

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import read_manifest
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.files.commits import CommitLogs
from recprep.pipelines.sources.files.dates import window_folders
from recprep.pipelines.sources.files.lakes import refuse_table_files
from recprep.pipelines.sources.files.patterns import FilePattern, is_hidden
from recprep.pipelines.sources.files.tables_and_topics import kind_of, list_named
from recprep.pipelines.sources.files.twins import canonical, each_once
from recprep.pipelines.storage import File
from recprep.schemas.config import TRAIN, Splits
from recprep.schemas.errors import ConfigError, DataError, DatasetError, NotThereYet
from recprep.schemas.inputs import Table, TimeWindows
from recprep.schemas.manifest import MANIFEST
from recprep.schemas.names import listed, suggest


class Listing(NamedTuple):
    files: list[InputFile]
    skipped: list[str]
    """The paths of files that may hold rows, but were left out for a name that starts with `_` or `.`, or by a log."""
    missing: Sequence[str] = ()
    """The folders of the window that have no data."""


def versions(files: Sequence[InputFile], table: str | None = None) -> dict[str, str]:
    """What each table or part of a topic was fixed at, for the manifest. `table` is a name under `tables`."""
    return {_label(table) + storage.without_credentials(file.table): file.version for file in files if file.version}


def versions_of(table: str, recorded: Mapping[str, str]) -> dict[str, str]:
    """Those of one joined table, which may be the same topic as the input or another table, read to another end."""
    return {key.removeprefix(_label(table)): each for key, each in recorded.items() if key.startswith(_label(table))}


def _label(table: str | None) -> str:
    return f"tables.{table}: " if table else ""


def list_inputs(
    config: Table, output: str | None = None, by_files: Splits | None = None, timezone: str = "UTC"
) -> list[InputFile]:
    return list_files(config, output, by_files, timezone=timezone).files


def list_files(
    config: Table,
    output: str | None = None,
    by_files: Splits | None = None,
    after: Mapping[str, str] | None = None,
    timezone: str = "UTC",
    goes_on: bool = False,
) -> Listing:
    """Empty files, markers, configs, the job's own `output` and other datasets below the inputs are left out.

    `after` are the `versions` of the run before. A topic is read on from there. `timezone` is that of the rows'
    times. If the log `goes_on` from the run before, all of its window may be among the folders that may be missing.
    """
    lister, window = _Lister(output), _window(config, timezone, goes_on)
    places = [window.root] if window else config.inputs or []
    if kind := kind_of(config, places):
        if by_files and by_files.files:
            raise ConfigError("splits.files: a table or a topic has no files to name; split by a field instead")
        folders = window.folders if window else ()
        may_be_empty = bool(window and goes_on and window.tolerated >= len(folders))
        parts, missing = list_named(kind, places[0], config, folders, after or {}, may_be_empty)
        if window:
            window.require(missing, lambda: "check path_format and the end")
        return Listing(parts[: config.num_files_to_keep] or _no_files(places[0]), [], missing)
    splits: dict[str, str] = {}
    missing = []
    if window:
        root, (files, missing) = window.root, lister.window(window)
        if not files:
            return Listing(_no_files(root), [], missing)
    elif config.time_windows:
        root, files, splits = config.time_windows.root, *lister.time_windows(config.time_windows)
    else:
        root, files = lister.inputs(places)
    found = each_once(files)
    refuse_table_files(found)
    skipped = sorted({path for path in (*lister.hidden, *lister.logs.left_out) if canonical(path) not in found})
    found = dict(list(found.items())[: config.num_files_to_keep])
    if by_files and by_files.files:
        splits = _split_by_files(by_files.files, found)
    below = len(root.rstrip("/"))
    return Listing(
        [InputFile(*file, file.path[below:].lstrip("/"), splits.get(real)) for real, file in found.items()],
        skipped,
        missing,
    )


def _no_files(root: str) -> list[InputFile]:
    return [InputFile(root, 0, 0, "", identity="missing", source="missing")]


def _common_folder(folders: Sequence[str]) -> str:
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


class _Window(NamedTuple):
    root: str
    folders: list[str]
    tolerated: int
    unit: str
    may_be_empty: bool

    def require(self, missing: Sequence[str], why_none: Callable[[], str]) -> None:
        is_empty = len(missing) == len(self.folders)
        if len(missing) > self.tolerated or (is_empty and not self.may_be_empty):
            names = ", ".join(missing[:48]) + (", ..." if len(missing) > 48 else "")
            hint = f"; {why_none()}" if is_empty else ""
            raise NotThereYet(
                f"No data in {len(missing)} of the {len(self.folders)} {self.unit} under {self.root} "
                f"(num_missing_{self.unit}_tol is {self.tolerated}): {names}{hint}"
            )


def _window(config: Table, timezone: str, goes_on: bool) -> _Window | None:
    if not (period := config.period):
        return None
    return _Window(period.root, list(window_folders(period, timezone)), period.tolerated, period.unit, goes_on)


class _Lister:
    def __init__(self, output: str | None) -> None:
        self._own = _dataset_paths(output) if output else set()
        self.hidden: list[str] = []
        self.logs = CommitLogs()

    def data(self, pattern: FilePattern) -> list[File]:
        files = pattern.files()
        below = {storage.parent(file.path) for file in (*files, *pattern.beside) if file.path.endswith(f"/{MANIFEST}")}
        written = self._own.union(*map(_dataset_paths, below - {pattern.root}))
        self.hidden.extend([file.path for file in pattern.hidden if file.size])
        files = [file for file in files if file.size and not (written and canonical(file.path) in written)]
        return self.logs.committed(pattern, files)

    def inputs(self, texts: Sequence[str]) -> tuple[str, list[File]]:
        """The folder that all lie in, and their files."""
        patterns = storage.each_brief(FilePattern, texts)
        found = storage.each_brief(lambda pair: self._some(*pair), zip(texts, patterns, strict=True))
        return _common_folder([pattern.root for pattern in patterns]), [file for files in found for file in files]

    def _data_of_each(self, texts: Iterable[str]) -> list[list[File]]:
        return storage.each_brief(lambda text: self.data(FilePattern(text)), texts)

    def _some(self, text: str, pattern: FilePattern) -> list[File]:
        if files := self.data(pattern):
            return files
        own = any(canonical(file.path) in self._own for file in pattern.files())
        reason = "it holds only this job's own output" if own else _absence(pattern.root) or "no file with content"
        if not {file.path for file in pattern.files()}.isdisjoint(self.logs.left_out):
            reason = "the commit log of Spark Structured Streaming or Databricks leaves out all of its files"
        if pattern.hidden:
            reason += f". Names that start with _ or . are read only if spelled out, such as {pattern.hidden[0].path}"
        raise DataError(f"No data at {text}: {reason}")

    def window(self, window: _Window) -> tuple[list[File], list[str]]:
        """Its files, and its folders that have none."""
        paths = [storage.join(window.root, folder) for folder in window.folders]
        found = dict(zip(window.folders, self._data_of_each(paths), strict=True))
        missing = [folder for folder, files in found.items() if not files]
        window.require(missing, lambda: _absence(window.root) or _example(window.root))
        return [file for files in found.values() for file in files], missing

    def time_windows(self, windows: TimeWindows) -> tuple[list[File], dict[str, str]]:
        """A split is `train.parquet`, `train-0.csv` or a folder `train`. If one window has it, all need it."""
        folders = [f"{index:0{windows.pad_digits}}" for index in windows.indices]
        wanted = [(folder, split) for folder in folders for split in (TRAIN, "valid", "test")]
        texts = [storage.join(windows.root, folder, f"{split}*") for folder, split in wanted]
        found = dict(zip(wanted, self._data_of_each(texts), strict=True))
        present = {split for (_, split), files in found.items() if files} or {TRAIN}
        if missing := [
            f"{folder}/{split}" for (folder, split), files in found.items() if split in present and not files
        ]:
            raise DataError(f"No data under {windows.root} for {', '.join(missing)}; check indices and pad_digits")
        splits: dict[str, str] = {}
        for (_, split), files in found.items():
            for file in files:
                if (other := splits.setdefault(canonical(file.path), split)) != split:
                    raise DataError(f"time_windows: through a link, {file.path} is in both {other} and {split}")
        return [file for files in found.values() for file in files], splits


def _absence(path: str) -> str | None:
    """The first part of a local path that does not exist, with what is there instead."""
    if not storage.is_local(path) or os.path.exists(path or "/"):
        return None
    folder, name = os.path.split(path)
    others = sorted(os.listdir(folder)) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    return _absence(folder) or f"there is no {name!r} in {folder}.{suggest(name, filterfalse(is_hidden, others))}"


def _example(root: str) -> str:
    """How the folders below `root` are really named."""
    names = (file.path[len(root.rstrip("/")) + 1 :] for file in storage.walk(root))
    name = next((name for name in names if "/" in name and not any(map(is_hidden, name.split("/")))), None)
    return f"it holds files such as {name}, so check path_format and the end" if name else "no folder there has files"


def _dataset_paths(folder: str) -> set[str]:
    try:
        paths = [*read_manifest(folder).paths, MANIFEST]
    except DatasetError:
        return set()
    return {posixpath.join(canonical(folder), path) for path in paths}


def _split_by_files(patterns: dict[str, list[str]], files: Mapping[str, File]) -> dict[str, str]:
    paths, splits = set(files), dict[str, str]()
    for split, texts in patterns.items():
        named = storage.each_brief(lambda text: FilePattern(text).files(), texts)
        matched = paths & {canonical(file.path) for some in named for file in some}
        if not matched:
            raise DataError(f"splits.files.{split}: {', '.join(texts)} matches none of the inputs")
        if both := matched & splits.keys():
            raise DataError(f"splits.files: {min(both)} is in both {splits[min(both)]} and {split}")
        splits |= dict.fromkeys(matched, split)
    if left := sorted(paths - splits.keys()):
        raise DataError(f"splits.files: no split takes {listed(left)}")
    return splits
