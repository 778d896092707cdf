"""Lists in a cell of text: joined by a separator, or as Python, NumPy, JSON, Spark and Postgres print them."""

import ast
import contextlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.columns.cells import Cells
from recprep.schemas.errors import BadRow
from recprep.schemas.features import Field
from recprep.transforms.core.compiled import kernel
from recprep.transforms.core.memory import address, peek8

_SCALA = r"(WrappedArray|ArraySeq|ArrayBuffer)\("
SCALA_LIST = rf"{_SCALA}.*\)"
_OPEN_CALL, _COMMA, _SPACE, _QUOTE, _APOSTROPHE, _BACKSLASH = b"(, \"'\\"
_OPENERS, _PUNCTUATION = tuple(b"[({"), tuple(b"[](){},")
_QUOTED = r"""("([^"\\]|\\.)*"|'([^'\\]|\\.)*')"""
_BARE = r"(?i:[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)|true|false|none|null|nan|<na>)"
_ITEM = rf"({_QUOTED}|{_BARE}|np\.\w+\(({_QUOTED}|{_BARE})\)|\.\.\.)"
_GAP = rf"([\s\[\](){{}},]|{_SCALA})*"
_LITERAL = rf"^(set)?{_GAP}({_ITEM}([\s\[\],)]{_GAP}{_ITEM})*)?{_GAP}$"
_ENCLOSED = r"\[.*\]|\{.*\}|\(.*,.*\)|(set)?\(\)|" + SCALA_LIST
_WORDS = rf"""\s*({_QUOTED}|([^\s"'\[\]{{}},][^\[\]{{}},]*)?)"""
_UNQUOTED = rf"^([\[{{]|{_SCALA}){_WORDS}(,{_WORDS})*[\]}})]$"
_NULLS = [b"None", b"null", b"NULL", b"nan", b"NaN", b"<NA>"]
_SHORTENED = "the list was printed with '...' for its middle, which is lost; export it again in full, or as Parquet"


def split_lists(cells: Cells, field: Field) -> tuple[Cells | pa.Array, np.ndarray, dict[int, BadRow]]:
    """The entries of all cells, where each cell's start among them, and the bad rows.

    A cell is a printed list only if brackets enclose all of it, so `(none listed)` and `[1]|[2]` are text.
    """
    separator, (starts, stops) = field.separator or "|", cells.spans.T
    is_call = np.isin(firsts := cells.buffer[starts], tuple(b"sWA")) & (cells.buffer[stops - 1] == ord(")"))
    rows = np.flatnonzero(np.isin(firsts, _OPENERS) | is_call)
    if len(rows):
        texts = cells.take(rows).to_arrow()
        literal = _matches(texts, _LITERAL)
        words = _matches(texts, _UNQUOTED) & ~_matches(texts, f".{_SCALA}")
        printed = _matches(texts, f"(?s)^({_ENCLOSED})$") & (literal | words)
        rows, literal = rows[printed], literal[printed]
    if not len(rows):
        return *cells.split(separator), {}
    others = Cells(cells.buffer, cells.spans.copy())
    others.spans[rows] = 0
    parts, splits = others.split(separator)
    items, counts, shortened = _printed_items(cells.take(rows), literal, field)
    owners = np.concatenate([np.arange(len(cells)).repeat(np.diff(splits)), rows.repeat(counts)])
    order = np.argsort(owners, kind="stable")
    bad_rows = dict.fromkeys(rows.repeat(counts)[shortened].tolist(), BadRow("wrong length", field.name, _SHORTENED))
    values = pa.concat_arrays([parts.to_arrow(), items]).take(order)
    return values, np.searchsorted(owners[order], np.arange(len(cells) + 1)), bad_rows


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _printed_items(lists: Cells, literal: np.ndarray, field: Field) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The items, how many each list has, and which of them are `...`."""
    base, counts = address(lists.buffer), np.empty(len(lists), np.int64)
    _find_items(base, lists.spans, literal, counts, np.empty((0, 2), np.int32))
    spans = np.empty((counts.sum(), 2), np.int32)
    _find_items(base, lists.spans, literal, counts, spans)
    written, quoted = Cells(lists.buffer, spans).to_arrow(), np.isin(lists.buffer[spans[:, 0]], (_QUOTE, _APOSTROPHE))
    absent = np.asarray(pc.is_in(written, pa.array(_NULLS, written.type)))
    items = Cells(lists.buffer, spans + quoted[:, None] * np.array([1, -1], np.int32), absent).to_arrow()
    if (escaped := pa.array(quoted & _matches(written, r"\\"))).true_count:
        encoded = written.filter(escaped).dictionary_encode()
        texts = pa.array(map(_unescape, encoded.dictionary.to_pylist()), written.type)
        items = pc.replace_with_mask(items, escaped, texts.take(encoded.indices))
    if field.decimal != "." and field.dtype != "bytes":  # A list is printed with points, whatever the file's mark.
        items = pc.if_else(quoted, items, pc.replace_substring(items, ".", field.decimal))
    return items, counts, np.asarray(pc.equal(written, b"...").fill_null(False))


def _unescape(quoted: bytes) -> bytes:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return str(parse(quoted.decode())).encode()
    return quoted[1:-1]


@kernel
def _is_between_items(byte: int) -> bool:
    return byte <= _SPACE or byte in _PUNCTUATION


@kernel
def _next_literal(at: int, end: int) -> tuple[int, int]:
    """The next number or quoted text, which starts at `end` if there is none. `np.int64(3)` is 3."""
    while True:
        while at < end and _is_between_items(peek8(at)):
            at += 1
        start, at = at, _after_quotes(at) if at < end else at
        while at < end and not _is_between_items(peek8(at)):
            at += 1
        if at == end or peek8(at) != _OPEN_CALL:
            return start, at


@kernel
def _next_word(at: int, end: int) -> tuple[int, int]:
    """The text from after the bracket or comma at `at` up to the next."""
    at += 1
    while at < end and peek8(at) <= _SPACE:
        at += 1
    start, at = at, _after_quotes(at) if at < end else at
    while at < end - 1 and peek8(at) != _COMMA:
        at += 1
    return start, at


@kernel
def _after_quotes(at: int) -> int:
    quote = peek8(at)
    if quote in (_QUOTE, _APOSTROPHE):
        at += 1
        while peek8(at) != quote:
            at += 1 + (peek8(at) == _BACKSLASH)
        at += 1
    return at


@kernel
def _find_items(base: int, spans: np.ndarray, literal: np.ndarray, counts: np.ndarray, items: np.ndarray) -> None:
    """Lists in lists are laid end to end. Only counts where `items` is empty."""
    found = 0
    for cell in range(len(spans)):
        at, end, before = base + spans[cell, 0], base + spans[cell, 1], found
        while peek8(at) not in _OPENERS:  # The name of its type.
            at += 1
        while True:
            start, at = _next_literal(at, end) if literal[cell] else _next_word(at, end)
            if start >= end:
                break
            if len(items):
                items[found, 0], items[found, 1] = start - base, at - base
            found += 1
        counts[cell] = found - before
