"""A chunk with the columns that joins have made for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recprep.pipelines.sources.base import Chunk
from recprep.transforms.core.coded import AnyColumn, Coded, absent_rows


@dataclass
class JoinedChunk(Chunk):
    """Some consecutive rows of a source's chunk, from `start` on. A joined column hides a field of its name."""

    inner: Chunk
    start: int
    position: int
    """Of its first row."""
    joined: dict[str, Coded]
    """Each as the rows' places among some values, so that only the rows that stay are copied."""

    def held(self, names: Sequence[str], rows: np.ndarray | None = None) -> dict[str, AnyColumn]:
        rows = None if rows is None or len(rows) == len(self) else rows
        within = rows if len(self) == len(self.inner) else self.start + (np.arange(len(self)) if rows is None else rows)
        columns = self.inner.held([name for name in names if name not in self.joined], within)
        for name in filter(self.joined.__contains__, names):
            column = self.joined[name]
            columns[name] = (column if rows is None else column.take(rows)).decoded()
        return {name: columns[name] for name in names}

    def absent(self) -> Mapping[str, np.ndarray]:
        inner = (each for each in self.inner.absent().items() if each[0][0] != "\0")
        read = {name: rows[self.start : self.start + len(self)] for name, rows in inner}
        return read | absent_rows({name: each for name, each in self.joined.items() if name[0] != "\0"})


def part_of(chunk: Chunk, start: int, count: int, position: int) -> JoinedChunk:
    rows, origins = slice(start, start + count), chunk.origins
    origins = replace(origins, file=origins.file[rows], ordinal=origins.ordinal[rows], place=origins.place[rows])
    bad_rows = {row - start: bad for row, bad in chunk.bad_rows.items() if start <= row < start + count}
    size = chunk.input_bytes * count // len(chunk) if len(chunk) else chunk.input_bytes
    unread = chunk.unread if rows.stop == len(chunk) else []
    return JoinedChunk(origins, size, chunk, start, position, {}, bad_rows=bad_rows, unread=unread)
