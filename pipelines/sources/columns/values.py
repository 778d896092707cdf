"""Converts flat values to a field's dtype, and says which of them it could not convert faithfully."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.cells import Cells, validity
from recprep.pipelines.sources.columns.dates import from_wall_clock
from recprep.pipelines.sources.columns.numerals import (
    EMPTY,
    FINE,
    FRACTION,
    ROUNDED,
    TOO_LARGE,
    WRONG_UNIT,
    parse_numbers,
)
from recprep.pipelines.sources.columns.times import times_of_numbers, times_of_text
from recprep.schemas.errors import BadRow
from recprep.schemas.features import Field
from recprep.schemas.times import Clock
from recprep.transforms.core import arrow
from recprep.transforms.core.absent import counts_as_missing
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.on_arrow import to_stack
from recprep.transforms.core.stack import either

TOTAL = "((grand |sub)?totals?|sum|summe|gesamt):?"
SET_DECIMAL = 'if all numbers in these files do, set `decimal: ","`'
_BYTES = arrow.arrow_type("bytes", 1)
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view(), _BYTES)
_PER_MILLISECOND = {"us": 1_000, "ns": 1_000_000}
_REASONS = {TOO_LARGE: "out of range", ROUNDED: "out of range", WRONG_UNIT: "time unit"}


class WrongType(Exception):
    """No value of a column's type can become a value of the field."""


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT_TYPES or pa.types.is_fixed_size_binary(kind)


def as_cells(text: pa.Array) -> Cells:
    return Cells.of_bytes(*arrow.byte_ranges(text.cast(_BYTES)), is_null(text))


def is_null(values: pa.Array) -> np.ndarray:
    return values.is_null().to_numpy(zero_copy_only=False) if values.null_count else np.zeros(len(values), bool)


def without_null_values(text: pa.Array | Cells, null_values: Sequence[str]) -> pa.Array:
    text = text.to_arrow() if isinstance(text, Cells) else text.cast(_BYTES)
    listed = pc.is_in(text, pa.array([value.encode() for value in null_values], _BYTES))
    return pc.if_else(listed, pa.scalar(None, _BYTES), text) if listed.true_count else text


def without_nulls(values: pa.Array, field: Field) -> pa.Array:
    """For converted values, so that `null_values: [-999]` also takes `-999.0`, and a stored number."""
    if not (field.nulls or field.only_finite):
        return values
    found, absent, _ = to_stack(values)
    with np.errstate(over="ignore"):
        rounded = found.astype(np.float32) if field.compared else found
        missing = counts_as_missing(NumPyMaths, rounded, field.nulls, field.only_finite)
    return values if missing is None else arrow.with_nulls(values, np.ravel(either(absent, missing)))


def convert(
    values: pa.Array | Cells, field: Field, splits: np.ndarray | None = None
) -> tuple[pa.Array, dict[int, BadRow]]:
    """The values in the field's dtype, null where they do not fit, and by row the first that does not."""
    kind = arrow.arrow_type(field.read_dtype, 1)
    if isinstance(values, Cells):
        if field.dtype == "bytes":
            return values.to_arrow(), {}
        numbers, states = (
            times_of_text(values, field.clock, field.decimal) if field.clock else parse_numbers(values, field)
        )
    elif pa.types.is_null(values.type):
        return pa.nulls(len(values), kind), {}
    elif values.type == kind and not (field.clock or field.compared):
        return values, {}
    elif is_text(values.type):
        return (values.cast(kind), {}) if field.dtype == "bytes" else convert(as_cells(values), field, splits)
    elif pa.types.is_decimal(values.type):  # Its digits are exact, and a float's are not.
        return convert(_digits(values), replace(field, decimal="."), splits)
    elif field.dtype == "bytes" or (field.clock and field.clock.format and not pa.types.is_temporal(values.type)):
        problems: dict[int, BadRow] = {}
        if pa.types.is_floating(values.type):  # pandas makes floats of ids with a gap, and of text that is all gaps.
            values, problems = convert(values, Field(field.name, "int64"), splits)
        if not (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type) or pa.types.is_date(values.type)):
            raise WrongType
        converted, more = convert(values.cast(pa.large_string()), field, splits)
        return converted, more | problems
    else:
        numbers, states = _convert_times(values, field.clock) if field.clock else _convert_numbers(values, field)
    if field.dtype == "bool":
        states[(states == FINE) & (numbers != 0) & (numbers != 1)] = TOO_LARGE
        numbers = np.packbits(numbers != 0, bitorder="little")
    problems = {}
    for row, index in _first_in_each_row(np.flatnonzero(states > FINE), splits):
        shown = repr(values.text(index)[:80].decode(errors="replace")) if isinstance(values, Cells) else values[index]
        state = states[index]
        detail = f"{shown} {_problem(state, field, str(shown))}"
        problems[row] = BadRow(_REASONS.get(state, "wrong kind"), field.name, detail, fatal=bool(state == WRONG_UNIT))
    return pa.Array.from_buffers(kind, len(states), [validity(states == FINE), pa.py_buffer(numbers)]), problems


def _problem(state: int, field: Field, shown: str) -> str:
    """What is wrong with a value, and a remedy that cannot spoil the others."""
    if re.fullmatch(f"(?i)'({TOTAL})'", shown):
        return "looks like the start of a spreadsheet's row of totals; delete that row"
    if state == FRACTION:
        return "is not a whole number; if the field is a quantity and no id, declare it FLOAT"
    if state == TOO_LARGE:
        return "does not fit float32" if field.dtype == "float32" else f"does not fit {field.dtype} exactly"
    if state == ROUNDED:
        return "has been a float, which cannot hold all its digits; export the column again as integers or text"
    if field.clock and state == WRONG_UNIT:
        return f"is not a time in the field's unit, {field.clock.unit}; set its `unit` (s, ms, us, ns) or `format`" + (
            ". If it is a spreadsheet's count of days, save the column as dates" if len(shown.split(".")[0]) < 8 else ""
        )
    if field.clock and field.clock.format:
        return f"is not a time in the format {field.clock.format!r}"
    if field.clock:
        return "is neither a number nor a time like 2024-01-31T05:00; give the field its `format`"
    if field.decimal == "." and re.fullmatch(r"'[+-]?([\d. ]|\\xa0|\\u202f)+,(\d\d?|\d{4,})'", shown):
        return f"has a decimal comma; {SET_DECIMAL}"
    if re.match(r"'\d{1,4}[-/.]\d\d?[-/.]\d\d", shown):
        return "is not a plain number; if it is a date, declare the field `input_type: TIME`, with its `format`"
    like = "1, 0, true, false, yes or no" if field.dtype == "bool" else f"a plain number like 1234{field.decimal}5"
    return f"is not {like}; correct it or, if it stands for no value, list it under the field's null_values"


def _digits(decimals: pa.Array) -> pa.Array:
    """Arrow writes a small one with an exponent, and 0 as `0E-10`."""
    texts = decimals.cast(pa.large_string())
    has_exponent = pc.match_substring(texts, "E").fill_null(False)
    if not has_exponent.true_count:
        return texts
    distinct = texts.filter(has_exponent).dictionary_encode()
    plain = pa.array([f"{Decimal(text):f}" for text in distinct.dictionary.to_pylist()], texts.type)
    return pc.replace_with_mask(texts, has_exponent, plain.take(distinct.indices))


def _first_in_each_row(indices: np.ndarray, splits: np.ndarray | None) -> Iterator[tuple[int, int]]:
    """Rows and indices. One list may hold millions of bad values, too many to describe."""
    if splits is None or not len(indices):
        return zip(indices.tolist(), indices.tolist(), strict=True)
    before = np.searchsorted(indices, splits)
    rows = np.flatnonzero(np.diff(before))
    return zip(rows.tolist(), indices[before[rows]].tolist(), strict=True)


def _states(values: pa.Array) -> np.ndarray:
    return np.where(is_null(values), np.uint8(EMPTY), np.uint8(FINE))


def _convert_times(values: pa.Array, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
    kind, states = values.type, _states(values)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return times_of_numbers(_numbers(values), states, clock), states
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        raise WrongType
    timezone = "UTC" if getattr(kind, "tz", None) else clock.timezone
    return from_wall_clock(pa.array(_numbers(values)), timezone).to_numpy(), states


def _convert_numbers(values: pa.Array, field: Field) -> tuple[np.ndarray, np.ndarray]:
    states, stored, floats = _states(values), _numbers(values), field.dtype == "float32"
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = stored.astype(np.float32 if floats else np.int64)  # A uint64 keeps its bits.
    if stored.dtype.kind == "f" and floats and not np.isfinite(numbers).all():
        states[np.isinf(numbers) & np.isfinite(stored)] = TOO_LARGE
    elif stored.dtype.kind == "f" and not floats:
        states[stored != np.trunc(stored)] = FRACTION
        states[np.abs(stored) > 2.0 ** (np.finfo(stored.dtype).nmant + 1)] = ROUNDED
        states[np.isinf(stored)] = TOO_LARGE
        states[np.isnan(stored)] = EMPTY  # pandas stores integers with gaps this way.
    return _as_logged(stored, field.compared) if field.compared else numbers, states


def _as_logged(stored: np.ndarray, compared: Sequence[float]) -> np.ndarray:
    """float64. A float32 that is the nearest to a value of a condition, as 0.7 is stored, stands for that value."""
    if stored.dtype != np.float32:
        return stored.astype(np.float64)
    values = np.unique(compared)
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    places = np.searchsorted(rounded[:-1], stored)
    return np.where(rounded[places] == stored, values[places], stored)


def _numbers(values: pa.Array) -> np.ndarray:
    """The values with zeros for nulls. Times are milliseconds, rounded down."""
    kind = values.type
    if pa.types.is_date(kind):
        return _numbers(values.cast(pa.timestamp("ms")))
    if pa.types.is_temporal(kind) and hasattr(kind, "unit"):
        ticks = _numbers(values.view(pa.int64() if kind.bit_width == 64 else pa.int32())).astype(np.int64, copy=False)
        return ticks * 1000 if kind.unit == "s" else ticks // _PER_MILLISECOND.get(kind.unit, 1)
    if pa.types.is_boolean(kind):
        return _numbers(values.cast(pa.int8()))
    if pa.types.is_float16(kind):
        return _numbers(values.cast(pa.float32()))
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise WrongType
    return (values.fill_null(0) if values.null_count else values).to_numpy()
