"""JSON Lines: an object a line. Numbers are read from their digits, so ids stay exact and rows may differ in kind.

`pyarrow.json` rounds ids, fails a whole block for one row of another kind, and crashes on a first line of `null`.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.conform import Entries
from recprep.pipelines.sources.columns.values import is_null, without_null_values
from recprep.pipelines.sources.text import json_values
from recprep.pipelines.sources.text.json_syntax import MAX_DEPTH, OPEN_ARRAY, OPEN_OBJECT
from recprep.pipelines.sources.text.rows import Rows, top_rows
from recprep.pipelines.sources.text.scan import QUOTE
from recprep.pipelines.sources.text.source import HEAD_ROWS, TextSource
from recprep.schemas.errors import BadRow, ConfigError, DataError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table

_MALFORMED = BadRow("malformed row", None, f"the line is not one whole JSON object, at most {MAX_DEPTH} levels deep")


class _Found(NamedTuple):
    """`Entries` of JSON values. With `splits`, a row that is neither `absent` nor `listed` has one value."""

    values: Cells
    splits: Any = None
    absent: Any = None
    listed: Any = None
    """The rows whose values lay in an array."""

    def rows_with(self, flags: np.ndarray) -> np.ndarray:
        """Whether any of each row's values is flagged."""
        return flags if self.splits is None else np.diff(np.searchsorted(np.flatnonzero(flags), self.splits)) > 0

    def with_splits(self) -> "_Found":
        if self.splits is not None:
            return self
        nowhere = np.zeros(len(self.values), bool)
        return _Found(self.values, np.arange(len(nowhere) + 1), nowhere, nowhere)


class JsonLinesSource(TextSource):
    has_schema = False

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        if config.decimal != ".":
            raise ConfigError("decimal: numbers in JSON always have a point; remove this key")
        return cls(config, fields)

    def names(self, file: InputFile) -> list[str]:
        names: dict[str, None] = {}
        for line in top_rows(file, self.dialect, HEAD_ROWS):
            with contextlib.suppress(ValueError, RecursionError):
                names |= dict.fromkeys(_leaves(json.loads(line)))
        return [name for name in names if name]

    def parse(self, rows: Rows) -> tuple[dict[str, Entries], dict[int, BadRow]]:
        found, valid = json_values.members(rows.cells, _keys(list(self.fields)))
        for row in np.flatnonzero(~valid & (rows.origins.ordinal == 0)).tolist():
            refuse_other_syntax(rows.cells.text(row), rows.origins.describe(row))
        entries, bad_rows = {}, dict.fromkeys(np.flatnonzero(~valid).tolist(), _MALFORMED)
        for name, nested in _descend(found, {name: name for name in self.fields}, _Found(rows.cells)).items():
            values, splits, absent, _ = flat = _flatten(nested)
            for index in np.flatnonzero(json_values.first_bytes(values) == OPEN_OBJECT).tolist():
                row = index if splits is None else int(np.searchsorted(splits, index, "right")) - 1
                vector = re.match(rb'\{\s*"type"\s*:\s*[01]\s*,\s*"(size|values)"', values.text(index))
                remedy = (
                    "it is a Spark ML vector, so save the table as Parquet"
                    if vector
                    else f"name its members as {name}.KEY"
                )
                bad_rows.setdefault(row, BadRow("wrong kind", name, f"found an object; {remedy}"))
            entries[name] = Entries(json_values.scalars(values), splits, absent)
            if self.fields[name].length != 1 and splits is not None:
                entries[name] = _as_if_alone(flat, entries[name], self.fields[name])
        return entries, bad_rows


def refuse_other_syntax(first_line: bytes, place: str) -> None:
    """A file whose first line is not JSON may have no row that is, so tolerating bad rows would be no remedy."""
    if re.match(rb"\s*(\[|\{\s*$|\{[^\[]*\[\s*$)", first_line):
        raise DataError(
            f"{place}: this is one JSON document, not an object a line. "
            "Convert it with `jq -c '.[]'` if it is an array, or else `jq -c .`"
        )
    if re.match(rb"\s*\{\s*u?'", first_line):
        program = (
            "import ast, json, sys; [print(json.dumps(ast.literal_eval(line))) for line in sys.stdin if line.strip()]"
        )
        raise DataError(
            f"{place}: the lines are Python dicts with single quotes, not JSON. "
            f"Convert the file with `python -c '{program}' < OLD > NEW`"
        )


def _leaves(value: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _leaves(member, f"{prefix}{key}.")
    elif isinstance(value, list) and value:
        for element in value[:HEAD_ROWS]:
            yield from _leaves(element, prefix)
    else:
        yield prefix[:-1]


def _keys(names: list[str]) -> list[str]:
    """The keys under which the names may be found: each whole, and each part of one up to a dot."""
    prefixes = [name[:dot] for name in names for dot, character in enumerate(name) if character == "."]
    return list(dict.fromkeys(names + prefixes))


def _descend(members: Mapping[str, Cells], paths: Mapping[str, str], parent: _Found) -> dict[str, _Found]:
    """Each field's values, given the `members` of the objects at this level and the rest of its dotted path."""
    results = {name: parent._replace(values=members[path]) for name, path in paths.items()}
    dotted = {name: path for name, path in paths.items() if "." in path}
    for key, values in members.items():
        below = {name: path[len(key) + 1 :] for name, path in dotted.items() if path.startswith(f"{key}.")}
        if below and not values.missing().all():
            objects = _flatten(parent._replace(values=values))
            inner, _ = json_values.members(objects.values, _keys(list(below.values())))
            for name, found in _descend(inner, below, objects).items():
                results[name] = _either(results[name], found, parent._replace(values=values))
    return results


def _either(first: _Found, second: _Found, source: _Found) -> _Found:
    """Takes `second` for the rows that have its `source` and nothing in `first`: a key with dots comes first."""
    missing = first.values.missing()
    if first.splits is source.splits and missing.all():
        return second
    if first.splits is None and second.splits is None:
        return _Found(Cells(first.values.buffer, np.where(missing[:, None], second.values.spans, first.values.spans)))
    kept = first.rows_with(~missing) | ~source.rows_with(~source.values.missing())
    first, second = first.with_splits(), second.with_splits()
    return _Found(*_choose(kept, first, second), np.where(kept, first.listed, second.listed))


def _as_if_alone(found: _Found, entries: Entries, field: Field) -> Entries:
    """Where some rows hold arrays, a string or null in another row still stands for a whole list."""
    single = ~found.listed & ~found.absent
    if not single.any():
        return entries
    cells = Cells(found.values.buffer, np.zeros((len(single), 2), np.int32))
    cells.spans[single] = found.values.spans[found.splits[:-1][single]]
    firsts = json_values.first_bytes(cells)
    texts, strings = json_values.scalars(cells), firsts == QUOTE
    if field.null_values:
        strings &= ~is_null(without_null_values(texts, field.null_values))
    texts.spans[~strings] = 0
    lists = Entries(*texts.split(field.separator or "|"), ~strings)
    return _choose(single & np.isin(firsts, (0, QUOTE)), lists, entries)


def _choose(first: np.ndarray, one: Any, other: Any) -> Entries:
    """The rows of `one` where `first` is true, and elsewhere those of `other`. Both have `splits`."""
    starts = np.where(first, one.splits[:-1], other.splits[:-1] + len(one.values))
    counts = np.where(first, np.diff(one.splits), np.diff(other.splits))
    splits = np.append(0, np.cumsum(counts))
    spans = np.concatenate([one.values.spans, other.values.spans])
    both = Cells(one.values.buffer, spans, np.append(one.values.missing(), other.values.missing()))
    indices = (starts - splits[:-1]).repeat(counts) + np.arange(splits[-1])
    return Entries(both.take(indices), splits, np.where(first, one.absent, other.absent))


def _flatten(found: _Found) -> _Found:
    """Lays arrays, and arrays in them, end to end."""
    while (arrays := json_values.first_bytes(found.values) == OPEN_ARRAY).any():
        if found.splits is None:
            found = _Found(*json_values.elements(found.values), found.values.missing(), arrays)
        else:
            values, bounds = json_values.elements(found.values, keep_nulls=True)
            found = _Found(values, bounds[found.splits], found.absent, found.listed | found.rows_with(arrays))
    return found
