"""Reads TFRecord files as chunks of checked payloads, whatever the payloads hold."""

import contextlib
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recprep.pipelines.kernels import framing
from recprep.pipelines.kernels.inflate import INFLATE_ERRORS, inflating
from recprep.pipelines.sources.base import CHUNK_BYTES, InputFile, Origins, Piece
from recprep.pipelines.sources.files.damage import failed_checksum
from recprep.pipelines.sources.files.faults import open_input
from recprep.pipelines.sources.sizes.arrays import runs
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES, cell_too_large, row_too_large
from recprep.schemas.errors import BadRow
from recprep.schemas.manifest import UnreadRest
from recprep.transforms.core.memory import address

_STEP = 2 << 20  # Small enough that the checksum finds freshly inflated bytes in the cache.
_MOST_INFLATION = 1032


@dataclass
class Records:
    """Payloads in a buffer that is reused for the next `Records`."""

    buffer: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    origins: Origins
    input_bytes: int
    bad_rows: dict[int, BadRow]
    unread: list[UnreadRest]

    def payload(self, row: int) -> bytes:
        return self.buffer[self.starts[row] : self.starts[row] + self.sizes[row]].tobytes()

    def require_small_cells(self, names: Iterable[str], sizes: np.ndarray) -> None:
        """`sizes` has the stored bytes of each name's cell in each record."""
        for name, of_records in zip(names, sizes, strict=True):
            if of_records.max(initial=0) > MAX_CELL_BYTES:
                raise cell_too_large(self.origins.describe(int(of_records.argmax())), name)

    def by_decoded_size(self, sizes: np.ndarray) -> Iterator[tuple["Records", slice]]:
        """These records in parts, if they decode to too many bytes for one chunk."""
        if sizes.sum() <= 2 * CHUNK_BYTES:
            yield self, slice(None)
            return
        for start, stop in runs(sizes):
            rows, where, is_last = slice(start, stop), self.origins, stop == len(sizes)
            origins = replace(where, file=where.file[rows], ordinal=where.ordinal[rows], place=where.place[rows])
            share = self.input_bytes * stop // len(sizes) - self.input_bytes * start // len(sizes)
            bad_rows = {row - start: bad for row, bad in self.bad_rows.items() if start <= row < stop}
            unread = self.unread if is_last else []
            yield Records(self.buffer, self.starts[rows], self.sizes[rows], origins, share, bad_rows, unread), rows


def cut_records(file: InputFile, size: int) -> list[Piece]:
    """Cuts an uncompressed file at record boundaries. Damage ends up in the last piece, whose reader reports it."""
    pieces = [Piece(file)]
    with open_input(file.path) as stored:
        if inflating(stored) is not stored:
            return pieces
        position = rows = 0
        step = framing.HEADER
        while position < file.size:
            if position - pieces[-1].start >= size:
                pieces[-1:] = pieces[-1]._replace(stop=position), Piece(file, position, None, rows)
            stored.seek(position)
            block = np.frombuffer(stored.read(step), np.uint8)
            count, skipped = framing.skip_records(address(block), len(block))
            if not count:
                break
            rows, position = rows + count, position + skipped
            step = framing.HEADER if skipped > 16_384 * count else min(_STEP, max(size, framing.HEADER))
    return pieces


def read_records(
    pieces: Sequence[Piece], max_rows: int, tolerant: bool = False, spare: list[np.ndarray] | None = None
) -> Iterator[Records]:
    """Every record of the pieces, with both checksums verified, at most `max_rows` at a time."""
    spare = [] if spare is None else spare
    try:
        buffer = spare.pop()
    except IndexError:
        buffer = np.empty(CHUNK_BYTES + framing.MAX_RECORD_BYTES + 3 * _STEP, np.uint8)
    reader = _Reader(buffer, [piece.file for piece in pieces], max_rows)
    for index, piece in enumerate(pieces):
        with open_input(piece.stored.path) as stored:
            if tolerant and (failed := failed_checksum(piece.file, stored, inflating, _count_headers, True)):
                reader.unread.append(failed)
            else:
                yield from reader.read(index, piece, stored)
    if reader.count or reader.unread:
        yield reader.flush()
    spare.append(buffer)


def _count_headers(block: np.ndarray) -> int:
    return framing.count_headers(address(block), len(block))


class _Reader:
    """Fills one buffer from file after file. `buffer[:parsed]` holds found records, and the rest up to `end` waits."""

    def __init__(self, buffer: np.ndarray, files: Sequence[InputFile], max_rows: int) -> None:
        self.buffer, self.files, self.base = buffer, files, address(buffer)
        self.found = np.empty((max_rows, 3), np.int64)
        self.where = np.empty((3, max_rows), np.int64)  # file, ordinal, offset
        self.count = self.parsed = self.end = self.input_bytes = 0
        self.unread: list[UnreadRest] = []

    def read(self, index: int, piece: Piece, stored: io.BufferedIOBase) -> Iterator[Records]:
        stream = inflating(stored)
        stored.seek(piece.start)
        ordinal, offset, counted = piece.first_row, piece.start, piece.start
        broken, ended = None, False
        while True:
            count, parsed, status = framing.find_records(self.base, self.parsed, self.end, self.found[self.count :])
            new = slice(self.count, self.count + count)
            self.where[0, new] = index
            self.where[1, new] = np.arange(ordinal, ordinal + count)
            self.where[2, new] = self.found[new, framing.START] + (offset - self.parsed - framing.HEADER)
            ordinal, offset = ordinal + count, offset + parsed - self.parsed
            self.count, self.parsed = self.count + count, parsed
            if self.count == len(self.found) or self.parsed >= CHUNK_BYTES:
                self.input_bytes += stored.tell() - counted
                counted = stored.tell()
                yield self.flush()
                self.buffer[: self.end - self.parsed] = self.buffer[self.parsed : self.end]
                self.parsed, self.end = 0, self.end - self.parsed
            elif status != framing.FINE or ended:
                break
            else:
                before = stream.tell()
                size = _STEP if piece.stop is None else min(_STEP, piece.stop - before)
                try:
                    ended = not stream.readinto(self.buffer.data[self.end : self.end + size])
                except INFLATE_ERRORS as error:
                    broken, ended = error, True
                self.end += stream.tell() - before
        if broken or self.parsed < self.end:
            place = f"offset {offset}{'' if stream is stored and not piece.copy else ' of the uncompressed data'}"
            room = piece.stored.size * (1 if stream is stored else _MOST_INFLATION)
            if status == framing.TOO_LARGE and self._claimed() <= room:
                raise row_too_large(f"{piece.file.path}, {place}", framing.MAX_RECORD_BYTES)
            cause = self._cause(status, broken, offset)
            lost = self._count_lost(None if broken else stream, stored, piece, ordinal)
            self.unread.append(UnreadRest(path=piece.file.path, reason=f"{place}: {cause}", estimated_rows=lost))
            self.end = self.parsed
        self.input_bytes += (piece.stop or piece.stored.size) - counted

    def _claimed(self) -> int:
        return int.from_bytes(self.buffer[self.parsed : self.parsed + 8].tobytes(), "little")

    def _cause(self, status: int, broken: Exception | None, offset: int) -> str:
        if status == framing.TOO_LARGE:
            return f"a record claims {self._claimed():,} bytes, which is more than the file holds"
        if status == framing.BAD_HEADER:
            return "a record's length fails its checksum; the file is damaged" + ("" if offset else " or not TFRecord")
        if broken and not isinstance(broken, EOFError):
            return f"the compressed data is damaged ({broken})"
        return "the file is cut short"

    def _count_lost(self, stream: Any, stored: io.BufferedIOBase, piece: Piece, rows_before: int) -> int:
        """Counts the headers behind the damage, and extrapolates to what cannot be inflated."""
        lost = 1 + framing.count_headers(self.base + self.parsed + 1, self.end - self.parsed - 1)
        block = np.empty(_STEP, np.uint8)
        with contextlib.suppress(*INFLATE_ERRORS):
            while stream and (size := stream.readinto(block.data)):
                lost += _count_headers(block[:size])
        return lost + (rows_before + lost) * max(piece.stored.size - stored.tell(), 0) // max(stored.tell(), 1)

    def flush(self) -> Records:
        starts, sizes, intact = self.found[: self.count].T.copy()
        file, ordinal, offset = self.where[:, : self.count].copy()
        damaged = BadRow("damaged record", None, "the record fails its checksum")
        records = Records(
            self.buffer,
            starts,
            sizes,
            Origins(self.files, file, ordinal, offset, "offset"),
            self.input_bytes,
            dict.fromkeys(np.flatnonzero(intact == 0).tolist(), damaged),
            self.unread,
        )
        self.count, self.input_bytes, self.unread = 0, 0, []
        return records
