"""Pieces of text that still lie where they were read."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.text.scan import SLACK, as_bytes, find_text, look_ahead
from recprep.schemas.errors import DataError
from recprep.transforms.core import arrow
from recprep.transforms.core.memory import address, copy_loosely, kernel

_MAX_BYTES = 1000 << 20  # Spans are int32, and reach into the mirror.


@dataclass(frozen=True)
class Cells:
    """Spans of a buffer. An empty cell is a missing value, unless `absent` says which are."""

    buffer: np.ndarray
    """Text in its first half. A cell with escapes is rewritten at the same place in the second, the `mirror`."""
    spans: np.ndarray
    """int32 `[cells, 2]`: start and stop."""
    absent: np.ndarray | None = None

    @classmethod
    def of_bytes(cls, data: np.ndarray, bounds: np.ndarray, absent: np.ndarray | None = None) -> Self:
        if len(data) > _MAX_BYTES:
            raise DataError(f"a batch has more than {_MAX_BYTES >> 20} MiB of text to parse; write smaller batches")
        buffer = np.empty(2 * (len(data) + SLACK), np.uint8)
        buffer[: len(data)] = data
        spans = np.stack([bounds[:-1], bounds[1:]], axis=1, dtype=np.int32, casting="same_kind")
        if absent is not None:
            spans[absent] = 0
        return cls(buffer, spans, absent)

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def mirror(self) -> int:
        return len(self.buffer) // 2

    def text(self, index: int) -> bytes:
        start, stop = self.spans[index]
        return self.buffer[start:stop].tobytes()

    def missing(self) -> np.ndarray:
        return self.spans[:, 0] == self.spans[:, 1] if self.absent is None else self.absent

    def take(self, indices: np.ndarray) -> "Cells":
        return Cells(self.buffer, self.spans.take(indices, 0), None if self.absent is None else self.absent[indices])

    def to_arrow(self) -> pa.Array:
        bounds, present = np.empty(len(self) + 1, np.int64), np.empty(len(self), bool)
        # `_gather` may write into the slack, but the array must not show those stray bytes.
        data = np.empty(_measure(self.spans, bounds, present) + SLACK, np.uint8)[:-SLACK]
        _gather(address(self.buffer), self.spans, bounds, address(data))
        buffers = [validity(present if self.absent is None else ~self.absent), pa.py_buffer(bounds), pa.py_buffer(data)]
        return pa.Array.from_buffers(arrow.arrow_type("bytes", 1), len(self), buffers)

    def split(self, separator: str) -> tuple["Cells", np.ndarray]:
        """The parts of all cells, and where each cell's parts start among them. An empty cell has none."""
        base, text, splits = address(self.buffer), as_bytes(separator), np.empty(len(self) + 1, np.int64)
        _split(base, self.spans, text, splits, np.empty((0, 2), np.int32))
        parts = np.empty((splits[-1], 2), np.int32)
        _split(base, self.spans, text, splits, parts)
        return Cells(self.buffer, parts), splits


def validity(present: np.ndarray) -> pa.Buffer | None:
    return None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))


@kernel
def _measure(spans: np.ndarray, bounds: np.ndarray, filled: np.ndarray) -> int:
    bounds[0] = total = 0
    for cell in range(len(spans)):
        total += spans[cell, 1] - spans[cell, 0]
        bounds[cell + 1], filled[cell] = total, spans[cell, 1] > spans[cell, 0]
    return total


@kernel
def _gather(base: int, spans: np.ndarray, bounds: np.ndarray, out: int) -> None:
    for cell in range(len(spans)):
        look_ahead(base, spans, cell)
        copy_loosely(out + bounds[cell], base + spans[cell, 0], spans[cell, 1] - spans[cell, 0])


@kernel
def _split(base: int, spans: np.ndarray, separator: np.ndarray, splits: np.ndarray, parts: np.ndarray) -> None:
    """Only counts where `parts` is empty."""
    splits[0] = count = 0
    for cell in range(len(spans)):
        at, end = base + spans[cell, 0], base + spans[cell, 1]
        while at <= end and spans[cell, 0] < spans[cell, 1]:
            stop = find_text(at, end, separator)
            if len(parts):
                parts[count, 0], parts[count, 1] = at - base, stop - base
            at, count = stop + len(separator), count + 1
        splits[cell + 1] = count
