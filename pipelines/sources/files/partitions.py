"""Folders named `key=value` as columns."""

import functools
import json
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.base import InputFile, TableChunk
from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.schemas.errors import BadRow
from recprep.schemas.features import Field
from recprep.transforms.core.coded import decoded, has_nulls

_NULL = "__HIVE_DEFAULT_PARTITION__"
_FRACTION = re.compile(r"[+-]?\d*\.\d+([eE][+-]?\d+)?")


def partitions(file: InputFile) -> Mapping[str, str | None]:
    """The columns that a file's folders give it, from the inputs' root down.

    >>> key = "city=S%C3%A3o Paulo/part-0"
    >>> partitions(InputFile(f"/lang=de/dt=2024-01-31/{key}", 1, 0, key))
    {'dt': '2024-01-31', 'city': 'São Paulo'}
    """
    if file.values:
        return json.loads(file.values)
    path = "/".join(file.path.split("/")[-file.key.count("/") - 2 :])
    return folder_values(posixpath.dirname(path)) if "=" in path else {}


@functools.lru_cache(4096)
def folder_values(folder: str) -> Mapping[str, str | None]:
    pairs = (map(urllib.parse.unquote, part.split("=", 1)) for part in folder.split("/") if "=" in part[1:])
    return {key: None if value == _NULL else value for key, value in pairs}


def partition_column(texts: Sequence[str | None], field: Field) -> tuple[pa.Array, dict[int, BadRow]]:
    """Partitions' values as the field has them. A number there has a point, whatever the files' `decimal` is."""
    if field.decimal != "." and field.dtype != "bytes" and not (field.clock and field.clock.format):
        texts = [text.replace(".", field.decimal) if text and _FRACTION.fullmatch(text) else text for text in texts]
    return conform(Entries(pa.array(texts, pa.string())), field, field.null_values)


def fill_from_folders(
    chunk: TableChunk, fields: Mapping[str, Field], own: Callable[[int], Collection[str]]
) -> TableChunk:
    """Gives `fields` their folders' values, but for the columns that `own` names for an index into the files."""
    gaps = [name for name in fields if has_nulls(chunk.columns[name])]
    if not gaps:
        return chunk
    numbers, folders = np.flatnonzero(np.bincount(chunk.origins.file)), []
    for number in numbers.tolist():
        given = {name: text for name, text in partitions(chunk.origins.files[number]).items() if name in gaps}
        folders.append({name: given[name] for name in given.keys() - own(number)} if given else {})
    columns, keys = dict(chunk.columns), set().union(*folders)
    for name in filter(keys.__contains__, gaps):
        files = numbers.searchsorted(chunk.origins.file)
        values, problems = partition_column([folder.get(name) for folder in folders], fields[name])
        column = decoded(columns[name])
        gap = column.is_null()
        for row in np.flatnonzero(np.isin(files, list(problems)) & np.asarray(gap)).tolist():
            chunk.bad_rows.setdefault(row, problems[files[row]])
        columns[name] = pc.if_else(gap, values.take(files), column)
    chunk.columns = columns
    return chunk
