"""What stops a job while it reads: a file that has changed, and more bad rows than the end could allow."""

import threading
from collections.abc import Iterator, Mapping, Sequence

from recprep.pipelines import storage
from recprep.pipelines.sources.base import Chunk, Piece, Source
from recprep.schemas.errors import BadRow, DataError

_FEWEST_BAD_ROWS = 100_000
_MARGIN = 2  # The job's rows are estimated from its bytes.


def read_unchanged(source: Source, pieces: Sequence[Piece]) -> Iterator[Chunk]:
    """The pieces' chunks. Every pass must see the files as they were listed, or the fit would describe other rows."""
    try:
        for chunk in source.read(pieces):
            if pieces[0].copy:
                chunk.input_bytes = chunk.input_bytes * pieces[0].file.size // pieces[0].stored.size
            yield chunk
    except Exception:
        require_unchanged(pieces)
        raise
    require_unchanged(pieces)


def require_unchanged(pieces: Sequence[Piece]) -> None:
    files = [piece.file for piece in pieces if piece.file.modified]  # Part of a snapshot or topic has no time.
    for file, now in zip(files, storage.each_brief(storage.stat, [file.path for file in files]), strict=True):
        if not now or (now.size, now.modified) != (file.size, file.modified):
            raise DataError(
                f"{file.path} was {'changed' if now else 'removed'} while the job ran. "
                "Run it again when its inputs are complete"
            )


class RejectBudget:
    """Counts the bad rows that one process meets in one pass."""

    def __init__(self, fraction: float, input_bytes: int) -> None:
        self._fraction, self._input_bytes = fraction, input_bytes
        self._rows = self._bytes = self._bad = 0
        self._lock = threading.Lock()

    def spend(self, chunk: Chunk, bad_rows: Mapping[int, BadRow]) -> None:
        with self._lock:
            self._rows += len(chunk)
            self._bytes += chunk.input_bytes
            self._bad += len(bad_rows)
            expected = self._rows * max(self._input_bytes / max(self._bytes, 1), 1)
        if bad_rows and self._bad >= max(_FEWEST_BAD_ROWS, _MARGIN * self._fraction * expected):
            raise DataError(
                f"{self._bad:,} of the first {self._rows:,} rows are bad, more than max_rejected_fraction "
                f"({self._fraction:g}) allows in about {expected:,.0f}. "
                f"One of them: {bad_rows[min(bad_rows)].describe(chunk.origins.describe(min(bad_rows)))}"
            )
