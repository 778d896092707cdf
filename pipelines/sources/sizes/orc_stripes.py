"""The stripes of an ORC file, with the sizes that its statistics give. Arrow shows neither.

Arrow also decodes a stripe only whole, unless it scans a file from its top. So a large one is made into a file.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import orc

from recprep.pipelines.sources.base import CHUNK_BYTES
from recprep.pipelines.sources.files.faults import ignoring_damage
from recprep.pipelines.sources.orc_footers import LZO, Footers
from recprep.pipelines.sources.sizes import orc_lengths
from recprep.pipelines.sources.sizes.arrays import VALUE_BYTES
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES, cell_too_large

_WHOLE_BYTES = 4 * CHUNK_BYTES
"""A stripe that decodes to no more than this is read at once."""

_READ_AHEAD = 32  # Arrow's scanner runs this many batches ahead.
_LENGTHS, _SECOND_ENCODINGS = 2, (2, 3)


def _require_memory(size: int) -> None:
    """The ORC library crashes where it is refused memory, so NumPy asks first. It touches none of it."""
    np.empty(3 * max(size, 0), np.uint8)


def _size(statistics: Iterable[Any]) -> int:
    """The decoded bytes of the columns that have these."""
    return sum([each.strings.size + each.binary.size + VALUE_BYTES * each.values for each in statistics])


class Stripes:
    def __init__(self, reader: orc.ORCFile, footers: Footers, path: str) -> None:
        self._reader, self._path, self._footers = reader, path, footers
        self._footer = self._footers.footer
        self.rows: list[int] = [stripe.rows for stripe in self._footer.stripes]
        self._whole_bytes = _size(self._footer.columns)

    def batches(self, stripe: int, columns: list[str]) -> Iterable[pa.RecordBatch]:
        if self._whole_bytes <= _WHOLE_BYTES:
            return self._at_once(stripe, columns, self._whole_bytes)
        root = self._footer.types[0]
        numbers = dict(zip(root.names, root.members, strict=True))
        nested = {name: self._nested(numbers[name.encode()]) for name in columns}
        size = self._decoded_bytes(stripe, [column for some in nested.values() for column in some])
        if size <= _WHOLE_BYTES:
            return self._at_once(stripe, columns, size)
        from pyarrow import dataset

        longest = self._longest(stripe, {column for some in nested.values() for column in some})
        if max(longest.values(), default=0) > size * len(self.rows):  # The library would crash on it.
            raise OSError("a value is longer than all the values together")
        for name, some in nested.items():
            if max(longest.get(column, 0) for column in some) > MAX_CELL_BYTES:
                raise cell_too_large(f"{self._path}, row {sum(self.rows[:stripe]) + 1} or later", name)
        # Batches suit the average row. If all rows are like the longest, those read ahead still fit a gigabyte.
        average, widest = size // max(self.rows[stripe], 1) + 1, sum(longest.values()) + 1
        rows = max(min(CHUNK_BYTES // average, 4 * _WHOLE_BYTES // widest) // _READ_AHEAD, 1)
        fragment = dataset.OrcFileFormat().make_fragment(self._footers.stripe_as_file(stripe))
        _require_memory(CHUNK_BYTES)
        return fragment.to_batches(columns=columns, batch_size=rows, batch_readahead=0, use_threads=False)

    def _at_once(self, stripe: int, columns: list[str], size: int) -> list[pa.RecordBatch]:
        _require_memory(size)
        return [self._reader.read_stripe(stripe, columns)]

    def _nested(self, column: int) -> list[int]:
        """A column's number, and those of all that is in it."""
        return [column, *(each for member in self._footer.types[column].members for each in self._nested(member))]

    def _decoded_bytes(self, stripe: int, columns: list[int]) -> int:
        def size(statistics: Any) -> int:
            return _size(statistics[column] for column in columns if column < len(statistics))

        whole = size(self._footer.columns)
        if whole > CHUNK_BYTES and len(self.rows) > 1 and stripe < len(self._statistics):
            return size(self._statistics[stripe].columns)
        return whole * self.rows[stripe] // max(sum(self.rows), 1)

    @functools.cached_property
    def _statistics(self) -> Any:
        """Each stripe's."""
        with ignoring_damage():
            return [] if self._footers.codec == LZO else self._footers.stripe_statistics()
        return []

    def _longest(self, stripe: int, columns: set[int]) -> dict[int, int]:
        """The length of the longest text or list in each of these columns that has any."""
        if self._footers.codec == LZO:
            return {}
        footer, start, found = self._footers.of_stripe(stripe), self._footer.stripes[stripe].offset, {}
        encoded = {column for column, each in enumerate(footer.encodings) if each.kind in _SECOND_ENCODINGS}
        for stream in footer.streams:
            if stream.kind == _LENGTHS and stream.column in columns and stream.column in encoded:
                lengths = np.frombuffer(self._footers.read(start, stream.length), np.uint8)
                found[stream.column] = orc_lengths.longest(lengths)
            start += stream.length
        return found
