"""Cuts a plain text file at the first row after each multiple of a size.

Only a scan from a known row can tell a row's end from a line break inside quotes. So that tasks can scan side by side,
each starts a little early, at a guess. Its result counts only if it begins where the stretch before it ended.
"""

import io
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.text.row_ends import MAX_ROW_BYTES, find_rows
from recprep.pipelines.sources.text.rows import Dialect, first_place
from recprep.pipelines.sources.text.scan import SLACK, separator_bytes
from recprep.transforms.core.memory import address

_LEAD_BYTES = _STEP = 1 << 20
_ROWS = 1 << 14


class Stretch(NamedTuple):
    """From one row's start to another's, or to the file's end."""

    start: int
    stop: int
    rows: int
    lines: int


def scan_stretch(file: InputFile, dialect: Dialect, size: int, number: int) -> Stretch | None:
    """None if the file is not plain, or has a row that is too long."""
    with storage.open_read(file.path) as stored:
        if not (top := first_place(file, dialect, stored)):
            return None
        if not number:
            return _first_stretch(stored, dialect, top, size)
        lead = _scan(stored, dialect, max(number * size - _LEAD_BYTES, top[0]), number * size)
        return lead and _scan(stored, dialect, lead.stop, (number + 1) * size)


def cut_rows(file: InputFile, dialect: Dialect, size: int, scanned: Sequence[Stretch | None] = ()) -> list[Piece]:
    """`scanned` is what `scan_stretch` gave. A stretch that is lacking, or began at a wrong guess, is scanned here."""
    pieces = [Piece(file)]
    for number in count():
        last, stretch = pieces[-1], scanned[number] if number < len(scanned) else None
        if not number:
            stretch = stretch or scan_stretch(file, dialect, size, 0)
        elif not stretch or stretch.start != last.start:
            with storage.open_read(file.path) as stored:
                stretch = _scan(stored, dialect, last.start, (number + 1) * size)
        if not stretch or stretch.stop >= file.size:
            break
        if stretch.stop > last.start:
            rest = Piece(file, stretch.stop, None, last.first_row + stretch.rows, last.first_line + stretch.lines)
            pieces[-1:] = last._replace(stop=stretch.stop), rest
    return pieces


def _first_stretch(stored: io.BufferedIOBase, dialect: Dialect, top: tuple[int, int], size: int) -> Stretch | None:
    start, line = top
    found = _scan(stored, dialect, start, size)
    return found and found._replace(start=0, lines=found.lines + line - 1)


def _scan(stored: io.BufferedIOBase, dialect: Dialect, start: int, goal: int) -> Stretch | None:
    """From `start` to the first row that begins at or after `goal`."""
    rows = 0
    for starts, lines in _row_starts(stored, dialect, start):
        if (before := int(starts.searchsorted(goal))) < len(starts):
            return Stretch(start, int(starts[before]), rows + before, int(lines[before]))
        rows += len(starts)
    stop = stored.tell()
    return None if stored.read(1) else Stretch(start, stop, rows, 0)


def _row_starts(stored: io.BufferedIOBase, dialect: Dialect, start: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some rows' places in the file, and the lines from `start` to each. It ends early at a row that is too long."""
    buffer, separator = np.empty(MAX_ROW_BYTES + 2 * _STEP + SLACK, np.uint8), separator_bytes(dialect.quoted_by)
    spans, lines = np.empty((_ROWS, 2), np.int32), np.empty(_ROWS, np.int64)
    held = line = 0
    stored.seek(start)
    while held <= MAX_ROW_BYTES + 1:
        read = stored.readinto(buffer.data[held : held + _STEP])
        held, parsed, found = held + read, 0, _ROWS
        while found == _ROWS:
            found, parsed, line = find_rows(
                address(buffer), parsed, held, not read, separator, dialect.escape, dialect.filler, line, spans, lines
            )
            yield spans[:found, 0].astype(np.int64) + start, lines[:found]
        if not read:
            return
        buffer[: held - parsed] = buffer[parsed:held]
        start, held = start + parsed, held - parsed
