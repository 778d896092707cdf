"""The files that a job reads, in the order that it reads them."""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from itertools import filterfalse, takewhile
from typing import NamedTuple

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import read_manifest
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.files.lakes import refuse_table_files
from recprep.pipelines.sources.files.patterns import FilePattern, is_hidden
from recprep.pipelines.sources.files.tables_and_topics import kind_of, list_named
from recprep.pipelines.sources.files.twins import canonical, each_once
from recprep.pipelines.storage import File
from recprep.schemas.config import TRAIN, Splits
from recprep.schemas.errors import ConfigError, DataError, DatasetError
from recprep.schemas.inputs import Table, TimeWindows
from recprep.schemas.manifest import MANIFEST
from recprep.schemas.names import listed, suggest


class Listing(NamedTuple):
    files: list[InputFile]
    skipped: list[str]
    """The paths of files that may hold rows, but were left out for a name that starts with `_` or `.`."""


def versions(files: Sequence[InputFile], table: str | None = None) -> dict[str, str]:
    """What each table or part of a topic was fixed at, for the manifest. `table` is a name under `tables`."""
    return {_label(table) + storage.without_credentials(file.table): file.version for file in files if file.version}


def versions_of(table: str, recorded: Mapping[str, str]) -> dict[str, str]:
    """Those of one joined table, which may be the same topic as the input or another table, read to another end."""
    return {key.removeprefix(_label(table)): each for key, each in recorded.items() if key.startswith(_label(table))}


def _label(table: str | None) -> str:
    return f"tables.{table}: " if table else ""


def list_inputs(config: Table, output: str | None = None, by_files: Splits | None = None) -> list[InputFile]:
    return list_files(config, output, by_files).files


def list_files(
    config: Table, output: str | None = None, by_files: Splits | None = None, after: Mapping[str, str] | None = None
) -> Listing:
    """Empty files, markers, configs, the job's own `output` and other datasets below the inputs are left out.

    `after` are the `versions` of the run before. A topic is read on from there.
    """
    lister, window = _Lister(output), _window(config)
    places = [window.root] if window else config.inputs or []
    if kind := kind_of(config, places):
        if by_files and by_files.files:
            raise ConfigError("splits.files: a table or a topic has no files to name; split by a field instead")
        parts, missing = list_named(kind, places[0], config, window.folders if window else (), after or {})
        if window:
            window.require(missing, lambda: "check path_format and the end")
        return Listing(parts[: config.num_files_to_keep], [])
    splits: dict[str, str] = {}
    if window:
        root, files = window.root, lister.window(window)
    elif config.time_windows:
        root, files, splits = config.time_windows.root, *lister.time_windows(config.time_windows)
    else:
        patterns = [FilePattern(pattern) for pattern in config.inputs or ()]
        root = _common_folder([pattern.root for pattern in patterns])
        files = [
            file for text, each in zip(config.inputs or (), patterns, strict=True) for file in lister.some(text, each)
        ]
    found = each_once(files)
    refuse_table_files(found)
    skipped = sorted({path for path in lister.hidden if canonical(path) not in found})
    found = dict(list(found.items())[: config.num_files_to_keep])
    if by_files and by_files.files:
        splits = _split_by_files(by_files.files, found)
    below = len(root.rstrip("/"))
    return Listing(
        [InputFile(*file, file.path[below:].lstrip("/"), splits.get(real)) for real, file in found.items()], skipped
    )


def _common_folder(folders: Sequence[str]) -> str:
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


class _Window(NamedTuple):
    root: str
    folders: list[str]
    tolerated: int
    unit: str

    def require(self, missing: Sequence[str], why_none: Callable[[], str]) -> None:
        if len(missing) > self.tolerated or len(missing) == len(self.folders):
            names = ", ".join(missing[:48]) + ", ..." * (len(missing) > 48)
            hint = f"; {why_none()}" if len(missing) == len(self.folders) else ""
            raise DataError(
                f"No data in {len(missing)} of the {len(self.folders)} {self.unit} under {self.root} "
                f"(num_missing_{self.unit}_tol is {self.tolerated}): {names}{hint}"
            )


def _window(config: Table) -> _Window | None:
    if days := config.explicit_date_inputs:
        folders = _folders(datetime.combine(days.end_date, time()), timedelta(days=1), days.days, days.path_format)
        return _Window(days.data_root, folders, days.num_missing_days_tol, "days")
    if hours := config.explicit_datetime_inputs:
        end = hours.end_datetime.astimezone(UTC) if hours.end_datetime.tzinfo else hours.end_datetime
        folders = _folders(end, timedelta(hours=1), hours.hours, hours.path_format)
        return _Window(hours.data_root, folders, hours.num_missing_hours_tol, "hours")
    return None


def _folders(end: datetime, step: timedelta, count: int, path_format: str) -> list[str]:
    folders = [(end - back * step).strftime(path_format) for back in reversed(range(count))]
    if len(set(folders)) < count:
        raise ConfigError(
            f"path_format: {path_format!r} gives several parts of the window the same folder. "
            "Write the year, month, day and hour as %Y, %m, %d and %H, as in 'dt=%Y-%m-%d'."
        )
    return folders


class _Lister:
    def __init__(self, output: str | None) -> None:
        self._own = _dataset_paths(output) if output else set()
        self.hidden: list[str] = []

    def data(self, pattern: FilePattern) -> list[File]:
        files = pattern.files()
        below = {storage.parent(file.path) for file in (*files, *pattern.beside) if file.path.endswith(f"/{MANIFEST}")}
        written = self._own.union(*map(_dataset_paths, below - {pattern.root}))
        self.hidden += [file.path for file in pattern.hidden if file.size]
        return [file for file in files if file.size and not (written and canonical(file.path) in written)]

    def some(self, text: str, pattern: FilePattern) -> list[File]:
        if files := self.data(pattern):
            return files
        own = any(canonical(file.path) in self._own for file in pattern.files())
        reason = "it holds only this job's own output" if own else _absence(pattern.root) or "no file with content"
        if pattern.hidden:
            reason += f". Names that start with _ or . are read only if spelled out, such as {pattern.hidden[0].path}"
        raise DataError(f"No data at {text}: {reason}")

    def window(self, window: _Window) -> list[File]:
        found = {folder: self.data(FilePattern(storage.join(window.root, folder))) for folder in window.folders}
        missing = [folder for folder, files in found.items() if not files]
        window.require(missing, lambda: _absence(window.root) or _example(window.root))
        return [file for files in found.values() for file in files]

    def time_windows(self, windows: TimeWindows) -> tuple[list[File], dict[str, str]]:
        """A split is `train.parquet`, `train-0.csv` or a folder `train`. If one window has it, all need it."""
        found: dict[tuple[str, str], list[File]] = {}
        folders = [f"{index:0{windows.pad_digits}}" for index in windows.indices]
        for folder in folders:
            for split in (TRAIN, "valid", "test"):
                found[folder, split] = self.data(FilePattern(storage.join(windows.root, folder, f"{split}*")))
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
        matched = paths & {canonical(file.path) for text in texts for file in FilePattern(text).files()}
        if not matched:
            raise DataError(f"splits.files.{split}: {', '.join(texts)} matches none of the inputs")
        if both := matched & splits.keys():
            raise DataError(f"splits.files: {min(both)} is in both {splits[min(both)]} and {split}")
        splits |= dict.fromkeys(matched, split)
    if left := sorted(paths - splits.keys()):
        raise DataError(f"splits.files: no split takes {listed(left)}")
    return splits
