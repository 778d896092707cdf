"""Refuses files that lack a column, where a default would otherwise hide a typo or another log."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.sources.base import Chunk, InputFile, Source
from recprep.pipelines.sources.files.partitions import partitions
from recprep.schemas.errors import DataError
from recprep.schemas.features import Field
from recprep.schemas.names import suggest

_MOST_AT_ONCE = 1024
_CORRECT_IT = " Correct the name, or leave the file out if it belongs to another log."
_ADVICE = (
    f"{_CORRECT_IT} Only if this log may lack the column, set `optional: true` on the field,"
    " or list it under `optional` in `seg_dense_schema`."
)


def require_columns(
    file: InputFile, fields: Mapping[str, Field], found: Collection[str], known: Collection[str], hint: str = ""
) -> None:
    """Refuses a file that lacks all fields, or one that is needed or only misspelt. `known` are its own columns."""
    path, folders = file.path, partitions(file)
    lacking = [field for name, field in fields.items() if name not in found and name not in folders]
    others = [name[:80] for name in (*known, *folders) if name not in found and name not in fields] if lacking else []
    has_none = len(lacking) == len(fields) and not file.source
    advice = hint or (_CORRECT_IT if has_none else _ADVICE)
    for field in lacking:
        excused = field.optional or (field.default is not None and not near_miss(field.name, others))
        if not excused or has_none:
            raise DataError(f"{path}: there is no column {field.name!r}.{suggest(field.name, others)}{advice}")


def near_miss(name: str, others: Iterable[str]) -> bool:
    """Whether one of the other names looks like this one misspelt. Another number makes another column.

    >>> near_miss("clicked", ["Cliked"]), near_miss("feature_12", ["feature_13"])
    (True, False)
    """
    digits = re.findall(r"\d+", name)
    alike = [other.casefold() for other in others if re.findall(r"\d+", other) == digits]
    return bool(difflib.get_close_matches(name.casefold(), alike, 1, 0.8))


def require_somewhere(source: Source, files: Sequence[InputFile]) -> None:
    """A default may stand in for a column in some files, but not in all: that is a typo."""
    unseen = _defaulted(source)
    seen: dict[str, None] = {}
    for file, names in _names_of_each(source, files) if unseen and source.has_schema else ():
        if names:
            seen |= dict.fromkeys((*names, *partitions(file)))
            maps = tuple(name.removesuffix("key") for name in names if name.endswith(".key"))
            parents = {name.rpartition(".")[0] for name in names}
            unseen = {name for name in unseen - parents if name not in seen and not name.startswith(maps)}
        if not unseen:
            return
    if unseen and seen:
        name = min(unseen)
        raise DataError(
            f"{files[0].path}: there is no column {name!r}, here or in any other file."
            f"{suggest(name, [other for other in seen if other not in source.fields])}{_ADVICE}"
        )


def _names_of_each(source: Source, files: Sequence[InputFile]) -> Iterator[tuple[InputFile, list[str]]]:
    """A column that was added or removed on some day is in the last file or in the first, so those are read first."""
    waiting, count = iter([*files[:1], *reversed(files[1:])]), 1
    while some := list(islice(waiting, count)):
        yield from zip(some, storage.each_brief(source.names, some), strict=True)
        count = min(2 * count, _MOST_AT_ONCE)


def refuse_misspelt(source: Source, chunk: Chunk) -> Chunk:
    """For a format without a schema: refuses a file whose first rows have a defaulted field only by another name."""
    tops = np.flatnonzero(chunk.origins.ordinal == 0)
    if not len(tops) or not (defaulted := _defaulted(source)):
        return chunk
    absent = {name: rows for name, rows in chunk.absent().items() if name in defaulted}
    lacking = {name: np.logical_and.reduceat(rows, tops) for name, rows in absent.items()}
    for top in np.flatnonzero(np.any([*lacking.values()], axis=0)).tolist():
        file = chunk.origins.files[chunk.origins.file[tops[top]]]
        if names := source.names(file):
            found = [name for name in source.fields if name in names or not (name in lacking and lacking[name][top])]
            require_columns(file, source.fields, found, names)
    return chunk


def _defaulted(source: Source) -> set[str]:
    return {name for name, field in source.fields.items() if field.default is not None and not field.optional}
