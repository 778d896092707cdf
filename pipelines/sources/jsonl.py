"""JSON Lines: an object a line. Numbers are read from their digits, so ids stay exact and rows may differ in kind."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.conform import Entries
from recprep.pipelines.sources.text import json_values
from recprep.pipelines.sources.text.json_syntax import MAX_DEPTH, OPEN_ARRAY, OPEN_OBJECT
from recprep.pipelines.sources.text.rows import Rows
from recprep.pipelines.sources.text.scan import QUOTE
from recprep.pipelines.sources.text.source import TextSource
from recprep.schemas.errors import BadRow, DataError
from recprep.schemas.features import Field

_MALFORMED = BadRow("malformed row", None, f"the line is not one whole JSON object, at most {MAX_DEPTH} levels deep")


class JsonLinesSource(TextSource):
    def parse(self, rows: Rows) -> tuple[dict[str, Entries], dict[int, BadRow]]:
        found, valid = json_values.members(rows.cells, _keys(list(self.fields)))
        for row in np.flatnonzero(~valid & (rows.origins.ordinal == 0)).tolist():
            if re.match(rb"\s*(\[|\{\s*$)", rows.cells.text(row)):
                raise DataError(
                    f"{rows.origins.describe(row)}: this is a JSON document, not an object a line. "
                    "Convert it with `jq -c '.[]'` if it is an array, or else `jq -c .`"
                )
        entries, bad_rows = {}, dict.fromkeys(np.flatnonzero(~valid).tolist(), _MALFORMED)
        for name, nested in _descend(found, {name: name for name in self.fields}, None, None).items():
            values, splits, absent = _flatten(nested)
            for index in np.flatnonzero(json_values.first_bytes(values) == OPEN_OBJECT).tolist():
                row = index if splits is None else int(np.searchsorted(splits, index, "right")) - 1
                bad_rows.setdefault(row, BadRow("wrong kind", name, f"found an object; name its members as {name}.KEY"))
            entries[name] = Entries(json_values.scalars(values), splits, absent)
            if self.fields[name].length != 1 and nested.splits is None and splits is not None:
                entries[name] = _split_strings(nested.values, entries[name], self.fields[name])
        return entries, bad_rows


def _keys(names: list[str]) -> list[str]:
    """The keys under which the names may be found: each whole, and each part of one up to a dot."""
    prefixes = [name[:dot] for name in names for dot, character in enumerate(name) if character == "."]
    return list(dict.fromkeys(names + prefixes))


def _descend(
    found: Mapping[str, Cells], paths: Mapping[str, str], splits: np.ndarray | None, absent: np.ndarray | None
) -> dict[str, Entries]:
    """Each field's values, given the members `found` at this level and the rest of its dotted path."""
    results = {name: Entries(found[path], splits, absent) for name, path in paths.items()}
    dotted = {name: path for name, path in paths.items() if "." in path}
    for key, values in found.items():
        below = {name: path[len(key) + 1 :] for name, path in dotted.items() if path.startswith(f"{key}.")}
        if below and not values.missing().all():
            objects = _flatten(Entries(values, splits, absent))
            inner, _ = json_values.members(objects.values, _keys(list(below.values())))
            for name, entries in _descend(inner, below, objects.splits, objects.absent).items():
                results[name] = _either(results[name], entries)
    return results


def _either(first: Entries, second: Entries) -> Entries:
    """For each row, its values in `first` if it has any: a key that holds dots comes before nested ones."""
    missing = first.values.missing()
    if missing.all():
        return second
    if first.splits is None and second.splits is None:
        return Entries(Cells(first.values.buffer, np.where(missing[:, None], second.values.spans, first.values.spans)))
    filled = ~missing if first.splits is None else np.diff(np.append(0, np.cumsum(~missing))[first.splits]) > 0
    return _choose(filled, _as_lists(first), _as_lists(second))


def _split_strings(cells: Cells, entries: Entries, field: Field) -> Entries:
    """Where some rows hold arrays, splits those that hold a string, as it would be if all did."""
    strings = json_values.first_bytes(cells) == QUOTE
    if not strings.any():
        return entries
    texts = json_values.scalars(Cells(cells.buffer, cells.spans * strings[:, None]))
    return _choose(strings, Entries(*texts.split(field.separator or "|"), ~strings), entries)


def _choose(first: np.ndarray, one: Any, other: Any) -> Entries:
    """The rows of `one` where `first` is true, and elsewhere those of `other`. Both are `Entries` of lists."""
    starts = np.where(first, one.splits[:-1], other.splits[:-1] + len(one.values))
    counts = np.where(first, np.diff(one.splits), np.diff(other.splits))
    splits = np.append(0, np.cumsum(counts))
    spans = np.concatenate([one.values.spans, other.values.spans])
    both = Cells(one.values.buffer, spans, np.append(one.values.missing(), other.values.missing()))
    indices = (starts - splits[:-1]).repeat(counts) + np.arange(splits[-1])
    return Entries(both.take(indices), splits, np.where(first, one.absent, other.absent))


def _as_lists(entries: Entries) -> Entries:
    if entries.splits is not None:
        return entries
    return Entries(*json_values.elements(entries.values), entries.values.missing())


def _flatten(entries: Entries) -> Entries:
    """Lays arrays, and arrays in them, end to end."""
    while (json_values.first_bytes(entries.values) == OPEN_ARRAY).any():
        if entries.splits is None:
            entries = _as_lists(entries)
        else:
            values, bounds = json_values.elements(entries.values, keep_nulls=True)
            entries = Entries(values, bounds[entries.splits], entries.absent)
    return entries
