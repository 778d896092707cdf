"""Gives values the dtype and length that their field declares. Every format but TFRecord ends here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.lists import split_lists
from recprep.pipelines.sources.columns.repeats import distinct_values
from recprep.pipelines.sources.columns.values import (
    as_cells,
    convert,
    is_null,
    is_text,
    without_null_values,
    without_nulls,
)
from recprep.schemas.errors import BadRow
from recprep.schemas.features import VARIABLE, Field
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import MOST_CODES, AnyColumn, Coded, CodedLists


class Entries(NamedTuple):
    """One field's values in all rows, end to end."""

    values: Any
    """An Arrow array, which may be a dictionary of text, or `Cells`."""
    splits: np.ndarray | None = None
    """Where each row's values start, plus the end; None if each row has one."""
    absent: np.ndarray | None = None
    """With `splits`: the rows that have no list at all."""


def conform_all(
    entries: Mapping[str, Entries], fields: Mapping[str, Field], null_values: Sequence[str]
) -> tuple[dict[str, AnyColumn], dict[int, BadRow]]:
    """Each field's column, and each bad row's first problem."""
    columns: dict[str, AnyColumn] = {}
    bad_rows: dict[int, BadRow] = {}
    for name, field in fields.items():
        columns[name], problems = _conform_distinct(entries[name], field, (*null_values, *field.null_values))
        if problems:
            bad_rows = problems | bad_rows
    return columns, bad_rows


def _conform_distinct(
    entries: Entries, field: Field, null_values: Sequence[str]
) -> tuple[AnyColumn, dict[int, BadRow]]:
    if entries.splits is not None:
        lists = _coded_lists(entries, field, null_values)
        return (lists, {}) if lists else conform(entries, field, null_values)
    distinct = distinct_values(entries.values, field)
    if not distinct:
        return conform(entries, field, null_values)
    values, problems = conform(Entries(distinct[0]), field, null_values)
    codes = distinct[1]
    rows = np.flatnonzero(np.isin(codes, list(problems))) if problems else codes[:0]
    return Coded(values, codes), {
        row: problems[code] for row, code in zip(rows.tolist(), codes[rows].tolist(), strict=True)
    }


def _coded_lists(entries: Entries, field: Field, null_values: Sequence[str]) -> CodedLists | None:
    """For lists of texts that came with a dictionary, if it is worth keeping and each of its texts is a good value."""
    column, splits, absent = entries
    if not isinstance(column, pa.DictionaryArray) or (field.dtype, field.length) != ("bytes", VARIABLE):
        return None
    if column.null_count or len(column.dictionary) > len(column) or splits is None:
        return None
    values, problems = conform(Entries(column.dictionary), replace(field, length=1), null_values)
    if problems or values.null_count:
        return None
    codes = arrow.numbers(column.indices).astype(np.uint16 if len(values) <= MOST_CODES else np.int64)
    return CodedLists(Coded(values, codes), splits, absent)


def conform(entries: Entries, field: Field, null_values: Sequence[str] = ()) -> tuple[pa.Array, dict[int, BadRow]]:
    """A column of `arrow_type(field.dtype, field.length)`, and its bad rows.

    >>> column, bad_rows = conform(Entries(pa.array(["1|2", None, "3|", "4"])), Field("ids", "int64", 2, separator="|"))
    >>> column.to_pylist(), bad_rows[3].detail
    ([[1, 2], None, [3, None], None], 'found 1 values, not 2')
    """
    values, splits, absent = entries
    if isinstance(values, pa.DictionaryArray):
        values = values.dictionary_decode()
    if isinstance(values, Cells) or is_text(values.type):
        if null_values:
            values = without_null_values(values, null_values)
        if splits is None and field.length != 1:
            cells = values if isinstance(values, Cells) else as_cells(values)
            values, splits, shortened = split_lists(cells, field)
            column, problems = conform(Entries(values, splits, cells.missing()), field, null_values)
            return column, problems | shortened
    converted, problems = convert(values, field, splits)
    if field.dtype != "bytes" or not (null_values and is_text(values.type)):  # Otherwise it was done above.
        converted = without_nulls(converted, field)
    if splits is None:
        if field.length == 1:
            return converted, problems
        absent = is_null(converted)
        converted, splits = converted.drop_null(), np.concatenate([[0], np.cumsum(~absent)])
    absent = np.zeros(len(splits) - 1, bool) if absent is None else absent
    if field.length != VARIABLE:
        counts = np.diff(splits)
        wrong = counts != field.length
        for row in np.flatnonzero(wrong & ~absent).tolist():
            problems[row] = BadRow("wrong length", field.name, f"found {counts[row]} values, not {field.length}")
        if wrong.any():
            indices = (splits[:-1, None] + np.arange(field.length)).ravel()
            converted, absent = converted.take(pa.array(indices, mask=wrong.repeat(field.length))), wrong
    return arrow.from_values(converted, field.length, splits, absent if absent.any() else None), problems
