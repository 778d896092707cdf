"""Cuts delimited rows into cells. `quoting` is the byte that escapes a quote, or 0 where quotes mean nothing."""

import numpy as np

from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.text import scan
from recprep.pipelines.sources.text.scan import (
    QUOTE,
    SPACE,
    TAB,
    closing_quote,
    find,
    find_text,
    is_plainly_quoted,
    lowest_bit,
    matches64,
    skip_blanks,
    starts_with,
    without_padding,
)
from recprep.schemas.errors import BadRow
from recprep.schemas.formats import WHITESPACE
from recprep.transforms.core.memory import address, kernel, peek8, poke8

MAX_COLUMNS = 1 << 17
_STRAY = -1
STRAY_QUOTE = BadRow(
    "stray quote",
    None,
    "a quoted cell does not end at its closing quote; double the quotes inside it. Only if no cell of these files is "
    "quoted, set `quoting: false`, which keeps every quote in the values",
)


def split_rows(
    rows: Cells, separator: str, quoting: int, slots: np.ndarray, out: np.ndarray, first: int = 0
) -> np.ndarray:
    """Puts the spans of the rows' cell `i` in `out[slots[i], first:]`, unless that slot is -1. Returns cell counts."""
    counts = np.empty(len(rows), np.int64)
    base, text = address(rows.buffer), scan.separator_bytes(separator)
    if separator == WHITESPACE:
        _squeeze(base, rows.spans, int(quoting))
    _split_rows(base, rows.mirror, rows.spans, text, int(quoting), np.append(slots, -1), out, first, counts)
    return counts


def count_cells(rows: Cells, separator: str, quoting: int) -> np.ndarray:
    """Negative for a row with a stray quote."""
    return split_rows(rows, separator, quoting, np.empty(0, np.int64), np.empty((0, 0, 2), np.int32))


def misshapen(counts: np.ndarray, expected: int, separator: str, what: str = "cells") -> dict[int, BadRow]:
    """The rows that `split_rows` could not cut into `expected` cells."""
    return {
        row: STRAY_QUOTE
        if counts[row] == _STRAY
        else BadRow("wrong number of cells", None, f"found {counts[row]} {what} split by {separator!r}, not {expected}")
        for row in np.flatnonzero(counts != expected).tolist()
    }


def split_line(line: bytes, separator: str, quoting: int) -> list[bytes]:
    """One row's cells, up to `MAX_COLUMNS`; none if it has a stray quote."""
    row = Cells.of_bytes(np.frombuffer(line, np.uint8), np.array([0, len(line)]))
    slots = np.arange(np.clip(count_cells(row, separator, quoting)[0], 0, MAX_COLUMNS))
    out = np.zeros((len(slots), 1, 2), np.int32)
    split_rows(row, separator, quoting, slots, out)
    return [row.buffer[start:stop].tobytes() for start, stop in out[:, 0].tolist()]


def column_names(header: bytes, separator: str, quoting: int) -> list[str]:
    return [cell.decode(errors="replace").strip() for cell in split_line(header, separator, quoting)]


@kernel
def _squeeze(base: int, rows: np.ndarray, quoting: int) -> None:
    """Rewrites each row in place with one space between its cells, and none around them."""
    for row in range(len(rows)):
        start, end = base + rows[row, 0], base + rows[row, 1]
        at, out = skip_blanks(start, end), start
        while at < end:
            stop = closing_quote(at + 1, end, quoting) if quoting and peek8(at) == QUOTE else at
            stop = find(stop, end, SPACE, TAB, TAB)
            for position in range(at, stop):
                poke8(out + position - at, peek8(position))
            out, at = out + stop - at, skip_blanks(stop, end)
            if at < end:
                poke8(out, SPACE)
                out += 1
        rows[row, 1] = out - base


@kernel
def _unescape(at: int, end: int, target: int, escape: int) -> int:
    while at < end:
        at += peek8(at) in (QUOTE, escape) and peek8(at + 1) in (QUOTE, escape)
        poke8(target, peek8(at))
        at, target = at + 1, target + 1
    return target


@kernel
def _split_rows(
    base: int,
    mirror: int,
    rows: np.ndarray,
    separator: np.ndarray,
    quoting: int,
    slots: np.ndarray,
    out: np.ndarray,
    first: int,
    counts: np.ndarray,
) -> None:
    spare = len(slots) - 1
    separator, padded = without_padding(separator)
    for row in range(len(rows)):
        at, end, count = base + rows[row, 0], base + rows[row, 1], 0
        place = np.uint64(first + row)  # An unsigned index needs no check for counting from the end.
        has_quotes = quoting != 0 and find(at, end, QUOTE, QUOTE, QUOTE) < end
        is_simple = len(separator) == 1 and not padded
        if is_simple and (not has_quotes or is_plainly_quoted(at, end, separator[0], quoting)):
            for block in range(at, end + 1, 64):
                found = matches64(block, separator[0])
                if end - block < 64:  # The row's end closes its last cell.
                    found = found & ~(-1 << (end - block)) | 1 << (end - block)
                while found:
                    stop, slot = block + lowest_bit(found), slots[np.uint64(min(count, spare))]
                    if slot >= 0:
                        quotes = has_quotes and (at < stop) & (peek8(at) == QUOTE)
                        out[slot, place, 0], out[slot, place, 1] = at - base + quotes, stop - base - quotes
                    at, count, found = stop + 1, count + 1, found & (found - 1)
        while at <= end:
            while padded and at < end and peek8(at) == SPACE:
                at += 1
            if quoting and at < end and peek8(at) == QUOTE:
                start, stop = at + 1, closing_quote(at + 1, end, quoting)
                at = stop + 1
                if at != end and not starts_with(at, end, separator):
                    count = _STRAY
                    break
                if find(start, stop, QUOTE, quoting, quoting) < stop:
                    start, stop = start + mirror, _unescape(start, stop, start + mirror, quoting)
            else:
                start, stop = at, find_text(at, end, separator)
                at = stop
            slot = slots[min(count, spare)]
            if slot >= 0:
                out[slot, place, 0], out[slot, place, 1] = start - base, stop - base
            at, count = at + len(separator), count + 1
        counts[row] = count
