"""A caller's lists, NumPy arrays or Arrow columns as the columns that a source would give."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.reader.arrays.tables import Ragged
from recprep.pipelines.serving.transformer.given import ValuesByKind, as_arrow, by_kind, in_arrows_dtypes
from recprep.pipelines.sources.columns.conform import conform
from recprep.pipelines.sources.columns.nested import follow
from recprep.pipelines.sources.columns.values import WrongType, is_text
from recprep.schemas.errors import BadRow, DataError
from recprep.schemas.features import MISSING, Field, Scalar
from recprep.schemas.names import listed, suggest
from recprep.transforms.core import arrow
from recprep.transforms.core.types import ColumnType

Request = Any
"""A mapping from each field to its rows' values, an Arrow table or batch, or a DataFrame."""

_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)
_PLAIN_TYPES = {dtype: arrow.arrow_type(dtype, 1) for dtype in ("int64", "float32", "bytes")}
_CAST_SAFELY = {
    "int64": {pa.int32()},
    "float32": {pa.float64()},
    "bytes": {pa.large_string(), pa.binary(), pa.string_view()},
}


@dataclass(frozen=True)
class RequestField:
    field: Field
    """With no rules for missing values, which are steps."""
    null_texts: tuple[str, ...] = ()
    """The texts that stand for a missing number, bool or time."""
    placeholders: tuple[Scalar, ...] = ()
    """The numbers that stand for a missing bool or time."""
    in_their_place: Scalar | None = None
    """Their value, for a field whose None stands for no event."""

    def column(self, given: Any) -> pa.Array:
        """Whatever a Parquet file may hold for the field will do. Each value is read as it would be alone."""
        try:
            if mixed := by_kind(given, self.field.dtype):
                column, bad_rows = self._of_several_kinds(mixed)
            else:
                column, bad_rows = self._of_one_kind(given, self.field)
        except _UNFIT as error:
            raise DataError(f"The request's {self.field.name!r} cannot be read: {error}") from None
        if bad_rows:
            row = min(bad_rows)
            raise DataError(bad_rows[row].describe(f"The request's row {row}"))
        return column

    def _of_several_kinds(self, mixed: ValuesByKind) -> tuple[pa.Array, dict[int, BadRow]]:
        places, parts, bad_rows = follow(mixed.places, ()), [], {}
        for numbers, values in mixed.groups:
            part, problems = self._of_one_kind(values, replace(self.field, length=1))
            parts.append(part)
            for at, problem in problems.items():
                place = places.values.index(int(numbers[at])).as_py()
                row = place if places.splits is None else int(places.splits.searchsorted(place, "right")) - 1
                bad_rows[row] = problem
        order = np.argsort(np.concatenate([np.empty(0, int), *(numbers for numbers, _ in mixed.groups)]))
        converted = pa.concat_arrays(parts).take(order).take(places.values) if parts else places.values
        column, misshapen = conform(places._replace(values=converted), replace(self.field, clock=None))
        return column, misshapen | bad_rows

    def _of_one_kind(self, given: Any, field: Field) -> tuple[pa.Array, dict[int, BadRow]]:
        entries = follow(as_arrow(given, field.dtype), ())
        if field.clock and not is_text(entries.values.type):
            field = replace(field, clock=replace(field.clock, format=None))
        values, is_placeholder = entries.values, None
        if (field.clock or field.dtype == "bool") and pa.types.is_signed_integer(values.type):
            values = values.cast(pa.int64())
            is_placeholder = np.isin(arrow.numbers(values), self.placeholders) & np.asarray(values.is_valid())
            values = pc.if_else(is_placeholder | (arrow.numbers(values) == MISSING["int64"]), None, values)
        try:
            column, bad_rows = conform(entries._replace(values=values), field, self.null_texts)
        except WrongType:
            wanted = "a time" if field.clock else field.dtype
            raise DataError(f"The request's {field.name!r} holds {values.type}, which cannot be {wanted}") from None
        is_replaced = self.in_their_place is not None and self.field.length == 1
        if is_replaced and is_placeholder is not None and len(is_placeholder) == len(column):
            column = pc.if_else(is_placeholder, pa.scalar(self.in_their_place).cast(column.type), column)
        return column, bad_rows


def columns_of(request: Request, names: Sequence[str]) -> dict[str, Any]:
    """The named fields as they were given. Others are ignored."""
    is_arrow = isinstance(request, pa.RecordBatch | pa.Table)
    if not (is_arrow or hasattr(request, "keys")):
        raise DataError(f"A request must be a dict of each field's values, not a {type(request).__name__}")
    try:
        return dict(
            zip(names, request.select(names).columns if is_arrow else map(request.__getitem__, names), strict=True)
        )
    except KeyError:
        given = names_in(request)
        if not (lacking := [name for name in names if name not in given]):
            twice = next(name for name in names if given.count(name) > 1)
            raise DataError(f"The request has two columns named {twice!r}") from None
        others = (str(name) for name in given if name not in names)
        raise DataError(
            f"The request lacks {listed(list(map(repr, lacking)))}; give None where a value is missing."
            f"{suggest(lacking[0], others)}"
        ) from None


def names_in(request: Request) -> list[Any]:
    return list(request.schema.names if isinstance(request, pa.RecordBatch | pa.Table) else request.keys())


def count_rows(columns: Mapping[str, Any]) -> int:
    """The number of rows, which all the columns must have."""
    if all(issubclass(kind, list | pa.Array) for kind in set(map(type, columns.values()))):
        counts = list(map(len, columns.values()))
    else:
        counts = [_count(name, column) for name, column in columns.items()]
    if counts.count(counts[0]) < len(counts):
        name, count = next(pair for pair in zip(columns, counts, strict=True) if pair[1] != counts[0])
        raise DataError(f"The request's {name!r} has {count} row(s), but its {next(iter(columns))!r} has {counts[0]}")
    return counts[0]


def _count(name: str, column: Any) -> int:
    if isinstance(column, Ragged):
        return len(column.lengths)
    if not isinstance(column, str | bytes | Mapping | set):
        with contextlib.suppress(TypeError):
            return len(column)
    raise DataError(f"The request's {name!r} must be a list with a value for each row, not {column!r:.60}")


def end_to_end(columns: Sequence[Any], kind: ColumnType) -> pa.Array | None:
    """Several fields of single values as one column, in a few calls. None if they need `RequestField.column`."""
    wanted = _PLAIN_TYPES.get(kind.dtype)
    if not wanted or kind.clock or kind.length != 1:
        return None
    forms = set(map(type, columns))
    try:
        if forms == {list}:
            # Told the type, Arrow would cut the fraction off a float that is given for an integer.
            joined = pa.array(list(chain.from_iterable(columns)), None if kind.dtype == "int64" else wanted)
        elif forms == {np.ndarray} and len({column.dtype for column in columns}) == 1:
            joined = pa.array(in_arrows_dtypes(np.concatenate(columns)))
        elif forms == {pa.ChunkedArray}:
            joined = pa.concat_arrays([chunk for column in columns for chunk in column.chunks])
        else:
            joined = pa.concat_arrays(columns)
    except _UNFIT:
        return None
    if joined.type == pa.string() and kind.dtype == "bytes" and len(joined):
        validity, offsets, data = joined.buffers()  # On a few rows, `cast` takes ten times as long as this.
        bounds = pa.py_buffer(np.frombuffer(offsets, np.int32).astype(np.int64))
        return pa.Array.from_buffers(wanted, len(joined), [validity, bounds, data], offset=joined.offset)
    if joined.type in _CAST_SAFELY[kind.dtype]:
        joined = joined.cast(wanted)
    if joined.type != wanted:
        return None
    may_have_overflowed = kind.dtype == "float32" and np.count_nonzero(np.isinf(arrow.numbers(joined)))
    return None if may_have_overflowed else joined
