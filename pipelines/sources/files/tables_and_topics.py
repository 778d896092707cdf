"""Inputs that name a table or a topic, whose own metadata says what to read."""

import importlib
from collections.abc import Mapping, Sequence

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.files.lakes import table_format
from recprep.pipelines.sources.files.partitions import folder_values
from recprep.schemas.errors import ConfigError, DataError, NotThereYet
from recprep.schemas.inputs import Table
from recprep.schemas.names import suggest

_TABLES = {"delta": "catalogs.delta", "iceberg": "catalogs.iceberg", "hive": "catalogs.hive", "odps": "remote.odps"}
_TOPICS = {"kafka": "remote.kafka", "datahub": "remote.datahub"}
_LISTERS = _TABLES | _TOPICS
_KEYS = {"snapshot": ("delta", "iceberg", "hive"), "partitions": tuple(_TABLES), "stream": tuple(_TOPICS)}
"""The keys that only some kinds of input take."""


def kind_of(config: Table, places: Sequence[str]) -> str | None:
    """The kind of table or topic that the input names, or None for files."""
    kind = _kind(places[0]) if len(places) == 1 else None
    if not kind and any(place.partition("://")[0] in _LISTERS for place in places):
        raise ConfigError("inputs: a table or a topic must be the only entry")
    for key, takers in _KEYS.items():
        if getattr(config, key) is not None and kind not in takers:
            raise ConfigError(f"{key}: it goes only with inputs of the kinds {', '.join(takers)}")
    if config.input_type in _LISTERS and kind != config.input_type:
        raise ConfigError(
            f"input_type: remove it, or give the top folder or the address of a {config.input_type} table as `inputs`"
        )
    return kind


def _kind(place: str) -> str | None:
    if (scheme := place.partition("://")[0]) in _LISTERS:
        return scheme
    if place.endswith(".metadata.json"):
        return "iceberg"
    name = "" if "*" in place else (table_format(place) or "").lower()
    return name if name in _LISTERS else None


def list_named(
    kind: str, place: str, config: Table, window: Sequence[str], after: Mapping[str, str], may_be_empty: bool = False
) -> tuple[list[InputFile], list[str]]:
    """The parts to read, and the folders of the date window that have none."""
    if window and kind in _TOPICS:
        raise ConfigError("data_root: name a topic in `inputs`, and its times in `stream`")
    selection = Selection(storage.without_credentials(place), config.partitions or {}, window)
    module = importlib.import_module(f"recprep.pipelines.sources.{_LISTERS[kind]}")
    if kind in _TOPICS:
        files = module.list_topic(place.rstrip("/"), config, after)
    else:
        files = sorted(module.list_table(place.rstrip("/"), config, selection), key=lambda file: (file.key, file.path))
    if config.snapshot is not None and not all(storage.each(storage.stat, [file.path for file in files])):
        raise DataError(
            f"snapshot: files of {selection.place} at {config.snapshot} have been removed, as by VACUUM. "
            "Choose a later one, or remove this key."
        )
    found = [folder_values(folder) for folder in {storage.parent(file.key) for file in files}]
    if found or not may_be_empty:
        selection.require_listed(found)
    if not (window or (after and kind in _TOPICS) or any(file.size for file in files)):
        raise DataError(f"No data at {selection.place}: it has no rows" + " in the range" * (kind in _TOPICS))
    filled = set(map(selection.day_of, found))
    return files, [folder for folder in window if folder not in filled]


class Selection:
    """Says whether a partition is wanted, by `partitions` and the date window, and notes what it has seen."""

    def __init__(self, place: str, listed: Mapping[str, Sequence[str]], window: Sequence[str]) -> None:
        self.place = place
        self._listed = {name: set(values) for name, values in listed.items()}
        self._seen: dict[str, set[str | None]] = {}
        if window and not all("=" in part for part in window[0].split("/")):
            raise ConfigError(
                "path_format: for a table, name its partition columns, as in 'dt=%Y-%m-%d' or 'dt=%Y-%m-%d/hour=%H'"
            )
        pairs = {folder: dict(part.split("=", 1) for part in folder.split("/")) for folder in window}
        self._dated = list(pairs[window[0]]) if window else []
        self._window = {tuple(map(_plain, values.values())): folder for folder, values in pairs.items()}

    def __call__(self, values: Mapping[str, str | None]) -> bool:
        for name in (*self._listed, *self._dated):
            if name not in values:
                key = "partitions" if name in self._listed else "path_format"
                raise ConfigError(
                    f"{key}: not all of {self.place} is partitioned by {name!r}.{suggest(name, values)} "
                    "A `filter` chooses rows by any column."
                )
            self._seen.setdefault(name, set()).add(values[name])
        wanted = all(values[name] in listed for name, listed in self._listed.items())
        return wanted and bool(self.day_of(values) or not self._dated)

    def day_of(self, values: Mapping[str, str | None]) -> str | None:
        """The folder of the date window that a partition belongs to."""
        return self._window.get(tuple(_plain(values.get(name)) for name in self._dated))

    def require_listed(self, found: Sequence[Mapping[str, str | None]]) -> None:
        """`found` are the wanted partitions that have data."""
        if self._dated and self._seen and not found and not self._listed:
            last = "/".join(f"{name}={max(map(str, self._seen[name]))}" for name in self._dated)
            raise NotThereYet(
                f"No data in the window: {self.place} has partitions like {last}; check path_format and the end"
            )
        for name, listed in self._listed.items():
            for value in sorted(listed.difference(seen := self._seen.get(name, set()))):
                raise DataError(f"partitions: {self.place} has no {name}={value}.{suggest(value, map(str, seen))}")
        for name, listed in self._listed.items():
            for value in sorted(listed.difference(values[name] for values in found)):
                raise DataError(f"partitions: {self.place} has no data for {name}={value} in the chosen partitions")


def _plain(value: str | None) -> str | None:
    """A month is `01` in a window, and 1 in an integer column."""
    return (value.lstrip("0") or "0") if value and value.isdecimal() else value
