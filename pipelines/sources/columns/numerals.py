"""Numbers from text. Kernels read plain numerals; each other spelling is worked out once a chunk."""

import decimal
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.dates import parse_times
from recprep.pipelines.sources.text.scan import SPACE, look_ahead, skip_blanks
from recprep.schemas.features import TRUTHS, Field
from recprep.transforms.core import arrow
from recprep.transforms.core.memory import address, kernel, peek8, peek64

EMPTY, FINE, NOT_A_NUMBER, FRACTION, TOO_LARGE, ROUNDED, NOT_A_TIME, WRONG_UNIT = range(8)
"""What became of a value."""

_PLUS, _MINUS, _POINT, _ZERO, _E = b"+-.0e"
_POWERS = np.array([float(10**exponent) for exponent in range(80)])
_FLOAT32_LIMIT = float(2**128 - 2**103)  # From here on, a double rounds to infinity.
MISSING_WORDS = (b"", b"\\n", b"na", b"n/a", b"#n/a", b"<na>", b"null", b"none", b"nan", b"nat")
_NUMERAL = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,9})?")
_NOT_FINITE = re.compile(rb"[+-]?(nan|inf|infinity)")
_GROUP_MARK = r"[. ']|\xc2\xa0|\xe2\x80\xaf"  # Also the two no-break spaces, in UTF-8.
_GROUPED = rf"^ *[+-]?[1-9]\d?\d?(({_GROUP_MARK})\d\d\d)+(,\d*)? *$"
_THOUSANDS = r"^ *[+-]?[1-9]\d?\d?(,\d\d\d)+(\.\d+|,\d\d\d) *$"  # `1,234` alone may be a fraction.
_STATED_THOUSANDS = r"^ *[+-]?[1-9]\d?\d?(,\d\d\d)+(\.\d+)? *$"
_SWAP_MARKS = bytes.maketrans(b",.", b".,")


def parse_numbers(cells: Cells, field: Field) -> tuple[np.ndarray, np.ndarray]:
    """The cells as the field's floats or as int64, and what became of each."""
    floats, cells = field.dtype == "float32", with_decimal_point(cells, field.decimal)
    values, states = np.empty(len(cells), np.float32 if floats else np.int64), np.empty(len(cells), np.uint8)
    unsure = (_parse_floats if floats else parse_ints)(address(cells.buffer), cells.spans, values, states)
    if field.compared:
        values, plain = np.zeros(len(cells)), np.flatnonzero(states == FINE)
        values[plain] = parse_doubles(cells.take(plain).to_arrow()).to_numpy(zero_copy_only=False)
    if unsure:
        odd = np.flatnonzero(states == NOT_A_NUMBER)
        written = cells.take(odd).to_arrow()
        thousands = _STATED_THOUSANDS if field.point_stated else _THOUSANDS
        if field.decimal == "." and (grouped := np.asarray(pc.match_substring_regex(written, thousands))).any():
            digits = Cells.of_bytes(*arrow.byte_ranges(pc.replace_substring(written.filter(grouped), ",", "")))
            values[odd[grouped]], states[odd[grouped]] = parse_numbers(digits, field)
            odd, written = odd[~grouped], written.filter(~grouped)
        encoded = written.dictionary_encode()
        texts, which = encoded.dictionary, encoded.indices.to_numpy()
        times = pa.nulls(len(texts), pa.int64()) if floats or field.is_label else parse_times(texts)
        numbers, outcomes = times.fill_null(0).to_numpy().astype(values.dtype), np.full(len(texts), FINE, np.uint8)
        others = np.flatnonzero(times.is_null())
        for index, text in zip(others, texts.take(others).to_pylist(), strict=True):
            numbers[index], outcomes[index] = _parse_slowly(text, field)
        values[odd], states[odd] = numbers[which], outcomes[which]
    return values, states


def parse_doubles(texts: pa.Array) -> pa.Array:
    """Null for what is not a numeral."""
    numerals = pc.if_else(pc.match_substring_regex(texts, rf"(?i)^\s*{_NUMERAL.pattern.decode()}\s*$"), texts, None)
    return pc.ascii_trim_whitespace(numerals.cast(pa.large_string())).cast(pa.float64())


def with_decimal_point(cells: Cells, mark: str) -> Cells:
    """`1.234,5` as `1234.5`. A point that does not group thousands becomes a comma, which no number has."""
    if mark == ".":
        return cells
    texts = cells.to_arrow()
    if (grouped := pc.match_substring_regex(texts, _GROUPED).fill_null(False)).true_count:
        texts = pc.replace_with_mask(texts, grouped, pc.replace_substring_regex(texts.filter(grouped), _GROUP_MARK, ""))
    data, bounds = arrow.byte_ranges(texts)
    return Cells.of_bytes(np.frombuffer(data.tobytes().translate(_SWAP_MARKS), np.uint8), bounds, cells.missing())


def _parse_slowly(text: bytes, field: Field) -> tuple[float, int]:
    text, floats = text.strip().lower().replace("\N{MINUS SIGN}".encode(), b"-"), field.dtype == "float32"
    if floats and _NOT_FINITE.fullmatch(text):
        return float(text), FINE
    if text in MISSING_WORDS:
        return 0, EMPTY
    word = text.decode(errors="replace")
    if word in (TRUTHS if field.is_label or field.dtype == "bool" else ("true", "false")):
        return TRUTHS[word], FINE
    if len(text) > 1000 or not _NUMERAL.fullmatch(text):
        return 0, NOT_A_NUMBER
    if floats:
        return (float(text), FINE) if abs(float(text)) < _FLOAT32_LIMIT else (0, TOO_LARGE)
    number = decimal.Decimal(word)
    if not -(2**63) <= number < 2**64:
        return 0, TOO_LARGE
    if b"e" in text and abs(number) > 2**53:
        return 0, ROUNDED
    whole = math.trunc(number)
    return (whole - 2**64 * (whole >= 2**63), FINE) if whole == number else (0, FRACTION)


@kernel
def _digit(at: int, end: int) -> int:
    """The digit at `at`, or a number above 9."""
    return (peek8(at) - _ZERO) & 0xFF if at < end else 10


@kernel
def _sign(at: int, end: int) -> tuple[bool, int]:
    if peek8(at) >= _ZERO:
        return False, at
    at = skip_blanks(at, end) if peek8(at) <= SPACE else at
    return peek8(at) == _MINUS, at + (at < end and (peek8(at) == _MINUS or peek8(at) == _PLUS))


@kernel
def _digits(at: int, end: int, value: int) -> tuple[int, int]:
    """Appends digits to `value`, which wraps around past 64 bits."""
    while _digit(at, end) <= 9:
        value, at = value * 10 + _digit(at, end), at + 1
    return value, at


@kernel
def _short_digits(at: int, size: int) -> int:
    """The value of up to eight digits, without a branch that depends on how many there are; else -1."""
    half = 4 * (8 - min(size, 8))  # One shift by all 64 bits is undefined.
    digits = (peek64(at) ^ 0x3030303030303030) << half << half
    if size > 8 or (digits | (digits + 0x0606060606060606)) & ~0x0F0F0F0F0F0F0F0F:
        return -1
    pairs = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    fours = (pairs * 100 + (pairs >> 16)) & 0x0000FFFF0000FFFF
    return (fours * 10_000 + (fours >> 32)) & 0xFFFFFFFF


@kernel
def parse_ints(base: int, spans: np.ndarray, values: np.ndarray, states: np.ndarray) -> int:
    odd = 0
    for cell in range(len(spans)):
        at, end = base + spans[cell, 0], base + spans[cell, 1]
        look_ahead(base, spans, cell)
        short = _short_digits(at, end - at)
        if short >= 0:
            values[cell], states[cell] = short, FINE if at < end else EMPTY
            continue
        negative, start = _sign(at, end)
        head, at = _digits(start, min(end, start + 18), 0)
        value, fine = np.uint64(head), at > start
        while fine and _digit(at, end) <= 9:
            digit = np.uint64(_digit(at, end))
            fine = value <= (np.uint64(0xFFFFFFFFFFFFFFFF) - digit) // np.uint64(10)
            value, at = value * np.uint64(10) + digit, at + 1
        if at < end:
            if peek8(at) == _POINT:
                at += 1
                while _digit(at, end) == 0:
                    at += 1
            fine = fine and skip_blanks(at, end) == end
        fine = fine and not (negative and value > np.uint64(1 << 63))
        values[cell] = np.uint64(0) - value if negative else value
        states[cell] = FINE if fine else NOT_A_NUMBER
        odd += not fine
    return odd


@kernel
def _parse_float(at: int, end: int) -> tuple[float, bool]:
    """A double that rounds to the same float32 as the nearest double does, if it is sure of that."""
    negative, start = _sign(at, end)
    mantissa, at = _digits(start, min(end, start + 18), 0)
    digits, exponent = at - start, 0
    if at < end:
        if peek8(at) == _POINT:
            at += 1
            while _digit(at, end) <= 9:
                if mantissa < 10**17:
                    mantissa, exponent = mantissa * 10 + _digit(at, end), exponent - 1
                at, digits = at + 1, digits + 1
        if at + 1 < end and peek8(at) | 0x20 == _E:
            start = at + 1 + (peek8(at + 1) == _MINUS or peek8(at + 1) == _PLUS)
            power, stop = _digits(start, min(end, start + 4), 0)
            exponent += -power if peek8(at + 1) == _MINUS else power
            at = stop if stop > start else at
    if not digits or abs(exponent) >= len(_POWERS) or (at < end and skip_blanks(at, end) < end):
        return 0.0, False
    value = mantissa * _POWERS[exponent] if exponent >= 0 else mantissa / _POWERS[-exponent]
    exact = mantissa < 2**53 and abs(exponent) <= 22
    sure = exact or np.float32(value * (1 - 1e-15)) == np.float32(value * (1 + 1e-15))
    return -value if negative else value, sure and value < _FLOAT32_LIMIT


@kernel
def _parse_floats(base: int, spans: np.ndarray, values: np.ndarray, states: np.ndarray) -> int:
    odd = 0
    for cell in range(len(spans)):
        at, end = base + spans[cell, 0], base + spans[cell, 1]
        look_ahead(base, spans, cell)
        short = _short_digits(at, end - at)
        if short >= 0:
            values[cell], states[cell] = short, FINE if at < end else EMPTY
        else:
            values[cell], fine = _parse_float(at, end)
            states[cell] = FINE if fine else NOT_A_NUMBER
            odd += not fine
    return odd
