"""Finds where rows end. A row ends at LF, CRLF or CR, unless that lies in a quoted cell."""

import numpy as np

from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES
from recprep.pipelines.sources.text.scan import (
    CR,
    LF,
    QUOTE,
    SPACE,
    closing_quote,
    find,
    is_plainly_quoted,
    starts_with,
    without_padding,
)
from recprep.transforms.core.memory import kernel, peek8

MAX_ROW_BYTES = MAX_CELL_BYTES


@kernel
def _count_breaks(at: int, end: int) -> int:
    count, at = 0, find(at, end, LF, CR, CR)
    while at < end:
        count += peek8(at) == LF or peek8(at + 1) != LF
        at = find(at + 1, end, LF, CR, CR)
    return count


@kernel
def _row_end(start: int, end: int, final: bool, separator: np.ndarray, escape: int) -> tuple[int, int]:
    """Where the row's text stops, or `end` if that is not yet known, and the line breaks inside it."""
    separator, padded = without_padding(separator)
    at, breaks, size = start, 0, len(separator)
    if size == 1 and not padded:
        at = find(at, end, LF, CR, QUOTE)
        stop = find(at, end, LF, CR, CR)
        if stop == at or (stop < end and is_plainly_quoted(start, stop, separator[0], escape)):
            return stop, 0
    while True:
        at = find(at, end, LF, CR, QUOTE if size else LF)
        if at == end or peek8(at) != QUOTE:
            return at, breaks
        cell = at
        while padded and cell > start and peek8(cell - 1) == SPACE:
            cell -= 1
        if cell == start or (cell - size >= start and starts_with(cell - size, cell, separator)):
            after = closing_quote(at + 1, end, escape) + 1
            if after + size > end and not final:
                return end, 0
            ends_line = after == end or (after < end and (peek8(after) == LF or peek8(after) == CR))
            if not ends_line and not starts_with(after, end, separator):
                # A stray quote spoils its own line, not all those up to the next quote.
                return find(at, end, LF, CR, CR), breaks
            breaks += _count_breaks(at, after - 1)
            at = after
        else:
            at += 1


@kernel
def find_rows(
    base: int,
    position: int,
    end: int,
    final: bool,
    separator: np.ndarray,
    escape: int,
    filler: int,
    line: int,
    spans: np.ndarray,
    lines: np.ndarray,
) -> tuple[int, int, int]:
    """Fills `spans` and `lines` for the whole rows from `position`, leaving out lines of spaces and `filler`.

    Quotes count only if there is a `separator`. Returns the number of rows, and the position and line after them.
    """
    count = 0
    while count < len(spans) and position < end:
        start, limit = base + position, min(end, position + MAX_ROW_BYTES)
        stop, breaks = _row_end(start, base + limit, final or limit < end, separator, escape)
        unsure = stop == base + end or (stop + 1 == base + end and peek8(stop) == CR)
        if stop - start >= MAX_ROW_BYTES or (unsure and not final):
            break
        text = start
        while text < stop and (peek8(text) == SPACE or peek8(text) == filler):
            text += 1
        if text < stop:
            spans[count, 0], spans[count, 1], lines[count] = position, stop - base, line
            count += 1
        crlf = stop + 1 < base + end and peek8(stop) == CR and peek8(stop + 1) == LF
        position, line = min(stop - base + 1 + crlf, end), line + 1 + breaks
    return count, position, line
