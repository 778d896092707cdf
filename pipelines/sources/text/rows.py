"""Reads text files as chunks of whole rows, whatever the rows hold."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile, Origins, Piece
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.files.damage import STREAM_DAMAGE, failed_checksum
from recprep.pipelines.sources.text.row_ends import MAX_ROW_BYTES, find_rows
from recprep.pipelines.sources.text.scan import LF, QUOTE, SLACK, SPACE, separator_bytes
from recprep.pipelines.sources.text.streams import decompressing, open_text
from recprep.schemas.errors import DataError
from recprep.schemas.manifest import UnreadRest
from recprep.transforms.core.memory import address

MAX_TITLE_ROWS = 20
_STEP = 1 << 20
_TEXT_BYTES = 16 << 20
_WIDE = rb"\xff\xfe|\xfe\xff|[^\r\n]{0,7}\0"
_TABLE = rb"PAR1\x15|ARROW1\0|Obj\x01\x04"
_TOO_LONG = f"a row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB"


class Dialect(NamedTuple):
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool = False
    quoted_by: str = ""
    """The separator next to which a double quote opens or closes a cell; empty where quotes mean nothing."""
    escape: int = QUOTE
    filler: int = SPACE
    """A line of nothing but spaces and this byte is blank."""
    title_rows: Callable[[InputFile, bytes], int] | None = None
    """How many rows lie above the header of a file with this first row."""


@dataclass
class Rows:
    """Rows in a buffer that is reused for the next `Rows`."""

    cells: Cells
    """One cell a row."""
    origins: Origins
    first_rows: dict[int, bytes]
    """By index into `origins.files`: the file's header, or else its first row."""
    input_bytes: int
    unread: list[UnreadRest]


def read_rows(pieces: Sequence[Piece], dialect: Dialect, max_rows: int, tolerant: bool = False) -> Iterator[Rows]:
    """Every row of the pieces, at most `max_rows` at a time."""
    reader = _Reader([piece.file for piece in pieces], dialect, max_rows)
    for index, piece in enumerate(pieces):
        with storage.open_read(piece.stored.path) as stored:
            if tolerant and (failed := failed_checksum(piece.file, stored, decompressing, _count_lines)):
                reader.unread.append(failed)
                continue
            for _ in reader.read(index, piece, stored):
                yield reader.flush()
    if reader.count or reader.unread:
        yield reader.flush()


def _count_lines(block: np.ndarray) -> int:
    return int(np.count_nonzero(block == LF))


def top_rows(file: InputFile, dialect: Dialect, most: int) -> list[bytes]:
    """A file's first rows after any header."""
    rows = next(read_rows([Piece(file)], dialect, most), None)
    return [rows.cells.text(row) for row in range(len(rows.cells))] if rows else []


def first_row(file: InputFile, dialect: Dialect) -> bytes | None:
    """A file's header or first row, if it has one."""
    reader = _Reader([file], dialect, 1)
    with storage.open_read(file.path) as stored:
        next(reader.read(0, Piece(file), stored), None)
    return reader.first_rows.get(0)


def first_place(file: InputFile, dialect: Dialect, stored: io.BufferedIOBase) -> tuple[int, int] | None:
    """The byte and the line at which a file's rows begin. None for a file that is compressed or transcoded."""
    reader = _Reader([file], dialect, 1)
    reader.begin(0, Piece(file), stored)
    return (stored.tell() - (reader.end - reader.parsed), reader.line) if reader.stream is stored else None


class _Reader:
    """Fills one buffer from file after file. `buffer[:parsed]` holds found rows, and the rest up to `end` waits."""

    def __init__(self, files: Sequence[InputFile], dialect: Dialect, max_rows: int) -> None:
        self.files, self.dialect, self.separator = files, dialect, separator_bytes(dialect.quoted_by)
        self.buffer = np.empty(2 * (_TEXT_BYTES + MAX_ROW_BYTES + 2 * _STEP + SLACK), np.uint8)
        self.base, self.view = address(self.buffer), self.buffer.data
        self.spans = np.empty((max_rows, 2), np.int32)
        self.lines = np.empty(max_rows, np.int64)
        self.runs: list[tuple[int, int, int]] = []  # file, first ordinal less its place in the chunk, rows
        self.first_rows: dict[int, bytes] = {}
        self.unread: list[UnreadRest] = []
        self.count = self.parsed = self.end = self.input_bytes = self.line = self.ordinal = 0
        self.stream: Any = None
        self.stop: int | None = None
        self.ended, self.damage = False, ""

    def begin(self, index: int, piece: Piece, stored: io.BufferedIOBase) -> None:
        self.stream = open_text(stored, self.dialect.encoding)
        self.stop, self.line, self.ended, self.damage = piece.stop, 1, False, ""
        self._read_top(index)

    def read(self, index: int, piece: Piece, stored: io.BufferedIOBase) -> Iterator[None]:
        """Pauses whenever the chunk is full."""
        self.begin(index, piece, stored)
        if piece.start:
            stored.seek(piece.start)
            self.end, self.line, self.ended = self.parsed, piece.first_line, False
        self.ordinal, counted = piece.first_row, piece.start
        while True:
            if found := self._find(self.separator, len(self.spans) - self.count):
                self.runs.append((index, self.ordinal - self.count, found))
                self.count, self.ordinal = self.count + found, self.ordinal + found
            if self.count == len(self.spans) or (self.count and self.parsed >= _TEXT_BYTES):
                self.input_bytes, counted = self.input_bytes + stored.tell() - counted, stored.tell()
                yield
                if self.parsed >= min(self.end - self.parsed, _TEXT_BYTES):
                    self._drop_parsed()
            elif not self._fill():
                break
        if self.damage:
            lost = 1 + self.ordinal * max(piece.stored.size - stored.tell(), 0) // max(stored.tell(), 1)
            reason = f"line {self.line}: {self.damage}"
            self.unread.append(UnreadRest(path=piece.file.path, reason=reason, estimated_rows=lost))
        self.end = self.parsed
        self.input_bytes += (piece.stop or piece.stored.size) - counted

    def _read_top(self, index: int) -> None:
        """Passes a byte order mark, Excel's `sep=;`, the rows to skip, a title and the header."""
        self._fill()
        if self.view[self.parsed : min(self.parsed + 3, self.end)] == codecs.BOM_UTF8:
            self.parsed += 3
        if said := re.match(rb'"?sep=[^\r\n]"?(\r\n?|\n)', self.view[self.parsed : self.end]):
            self.parsed, self.line = self.parsed + said.end(), 2
        if re.match(_TABLE, self.view[self.parsed : self.end]):
            raise DataError(
                f"{self.files[index].path}: this is a Parquet, Arrow or Avro file, not text. "
                "Name the files of one format, with a glob in quotes."
            )
        if "\0" not in self.dialect.quoted_by and re.match(_WIDE, self.view[self.parsed : self.end]):
            raise DataError(
                f"{self.files[index].path}, line 1: this is not {self.dialect.encoding} text. "
                "Check input_type, or set `encoding`, for example to utf-16."
            ) from UnicodeError(self.dialect.encoding)
        for _ in range(self.dialect.skip_rows):
            self._next_row(separator_bytes(""))
        row = self._next_row(self.separator)
        for _ in range(self.dialect.title_rows(self.files[index], row) if row and self.dialect.title_rows else 0):
            row = self._next_row(self.separator)
        if row is None:
            return
        self.first_rows[index] = row
        if not self.dialect.header:
            self.parsed, self.line = int(self.spans[self.count, 0]), int(self.lines[self.count])

    def _next_row(self, separator: np.ndarray) -> bytes | None:
        while not self._find(separator, 1):
            if not self._fill():
                return None
        start, stop = self.spans[self.count].tolist()
        return bytes(self.view[start:stop])

    def _find(self, separator: np.ndarray, most: int) -> int:
        spans, lines = self.spans[self.count : self.count + most], self.lines[self.count :]
        final, escape, filler = self.ended and not self.damage, self.dialect.escape, self.dialect.filler
        found, self.parsed, self.line = find_rows(
            self.base, self.parsed, self.end, final, separator, escape, filler, self.line, spans, lines
        )
        return found

    def _fill(self) -> bool:
        """Reads on. False if there was nothing more to learn."""
        if self.end - self.parsed > MAX_ROW_BYTES + 1 or (self.ended and self.parsed < self.end and not self.damage):
            self.ended, self.damage = True, _TOO_LONG
        if self.ended:
            return False
        if self.parsed >= _TEXT_BYTES:  # Only blank lines get this far without ending the chunk.
            self._drop_parsed(int(self.spans[self.count - 1, 1]) if self.count else 0)
        before = self.stream.tell()
        size = _STEP if self.stop is None else min(_STEP, self.stop - before)
        try:
            self.stream.readinto(self.view[self.end : self.end + size])
        except UnicodeError as error:
            self.damage = f"the text from here on is not {self.dialect.encoding} ({error}); set `encoding`"
        except EOFError:
            self.damage = "the file is cut short"
        except STREAM_DAMAGE as error:
            if getattr(error, "errno", None):  # The disk or the network failed, not the data.
                raise
            self.damage = f"the compressed data is damaged ({error})"
        size = self.stream.tell() - before
        self.end, self.ended = self.end + size, bool(self.damage) or not size
        return True

    def _drop_parsed(self, keep: int = 0) -> None:
        waiting = self.end - self.parsed
        self.buffer[keep : keep + waiting] = self.buffer[self.parsed : self.end]
        self.parsed, self.end = keep, keep + waiting

    def flush(self) -> Rows:
        files, shifts, sizes = np.array(self.runs, np.int64).reshape(-1, 3).T
        ordinals = shifts.repeat(sizes) + np.arange(self.count)
        origins = Origins(self.files, files.repeat(sizes), ordinals, self.lines[: self.count].copy(), "line")
        rows = Rows(
            Cells(self.buffer, self.spans[: self.count]), origins, self.first_rows, self.input_bytes, self.unread
        )
        self.count, self.input_bytes, self.runs, self.unread = 0, 0, [], []
        return rows
