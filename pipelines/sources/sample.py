"""Good rows from places all over an input, from its first row to its last."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import Chunk, InputFile, Piece, Source
from recprep.pipelines.sources.files.faults import open_input
from recprep.pipelines.sources.tables import TableSource
from recprep.pipelines.sources.text.source import TextSource
from recprep.pipelines.sources.text.streams import open_text

_PLACES = 37  # A prime, so that the places do not all fall on the tops of equal files.
_SMALLEST_PIECE = 64 << 10
_MOST_TO_SCAN = 256 << 20  # Cutting text or records reads the whole file.
_UNKNOWN_LINE = 0


class SampledRows(NamedTuple):
    rows: int
    columns: dict[str, pa.Array]
    problems: list[tuple[str, str]]
    """The bad rows and the damage that were passed on the way: each one's reason, and its description."""


def sample_rows(
    source: Source, files: Sequence[InputFile], rows: int, fields: Sequence[str] | None = None
) -> Iterator[SampledRows]:
    """At most `rows` good rows, a chunk at a time. A compressed file can only be read from its top."""
    names, runs = list(source.fields if fields is None else fields), places(source, files)
    for number, run in enumerate(runs):
        wanted = -(-rows // (len(runs) - number))
        is_end = number == len(runs) - 1 and run[0].start
        for part in (_last if is_end else _first)(source.read(run), names, wanted) if wanted else ():
            rows -= part.rows
            yield part._replace(problems=[]) if run[0].first_line == _UNKNOWN_LINE else part


def places(source: Source, files: Sequence[InputFile]) -> list[list[Piece]]:
    """The whole input as runs of pieces of about equal size, and its last piece as a run of its own."""
    step = max(sum(file.size for file in files) // _PLACES, 1)
    starts: list[tuple[int, Piece]] = []
    for file, end in zip(files, itertools.accumulate(file.size for file in files), strict=True):
        top, pieces = end - file.size, [Piece(file)]
        if (top // step < end // step or file is files[-1]) and file.size > 2 * _SMALLEST_PIECE:
            size = max(min(step, file.size // 8), _SMALLEST_PIECE)
            if file.size * min(len(files), _PLACES) <= _MOST_TO_SCAN or isinstance(source, TableSource):
                pieces = list(source.cut(file, size))
            elif isinstance(source, TextSource):
                pieces = _cut_at_lines(file, size, source.config.encoding)
        starts += [(top + file.size * number // len(pieces), piece) for number, piece in enumerate(pieces)]
    runs = [[piece for _, piece in run] for _, run in itertools.groupby(starts[:-1], lambda start: start[0] // step)]
    return runs + [[piece] for _, piece in starts[-1:]]


def _cut_at_lines(file: InputFile, size: int, encoding: str) -> list[Piece]:
    """Without a scan, a piece may start inside a quoted cell, so that its bad rows prove nothing."""
    starts = {0}
    with open_input(file.path) as stored:
        if open_text(stored, encoding) is stored:
            for offset in (*range(size, file.size, size), file.size - _SMALLEST_PIECE):
                stored.seek(offset)
                if (found := stored.read(_SMALLEST_PIECE).find(b"\n")) >= 0:
                    starts.add(offset + found + 1)
    bounds = itertools.pairwise(sorted(starts | {file.size}))
    return [
        Piece(file, start, stop if stop < file.size else None, 0, _UNKNOWN_LINE if start else 1)
        for start, stop in bounds
    ]


def _first(chunks: Iterator[Chunk], names: list[str], wanted: int) -> Iterator[SampledRows]:
    for chunk in chunks:
        yield (part := _load(chunk, names, wanted))
        if not (wanted := wanted - part.rows):
            return


def _last(chunks: Iterator[Chunk], names: list[str], wanted: int) -> Iterator[SampledRows]:
    parts: list[SampledRows] = []
    for chunk in chunks:
        parts.append(_load(chunk, names, len(chunk)))
        while sum(part.rows for part in parts[1:]) >= wanted:
            del parts[0]
    extra = max(sum(part.rows for part in parts) - wanted, 0)
    for rows, columns, problems in parts:
        yield SampledRows(rows - extra, {name: column[extra:] for name, column in columns.items()}, problems)
        extra = 0


def _load(chunk: Chunk, names: list[str], most: int) -> SampledRows:
    good = np.delete(np.arange(len(chunk)), list(chunk.bad_rows))[:most]
    end = good[-1] if 0 < most == len(good) else len(chunk)
    passed = [(row, bad) for row, bad in sorted(chunk.bad_rows.items()) if row < end]
    problems = [(bad.reason, bad.describe(chunk.origins.describe(row))) for row, bad in passed]
    return SampledRows(len(good), chunk.load(names, good), problems + [("damage", str(rest)) for rest in chunk.unread])
