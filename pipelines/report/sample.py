"""Rows as they were read, side by side with what was stored for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage

_READ, _STORED = "read/", "stored/"
_MARKS = "splits", "is_written", "is_own"


@dataclass(frozen=True)
class Sample:
    read: Mapping[str, pa.Array]
    """The fields that serving reads. A sliced one may be cut short."""
    stored: Mapping[str, pa.Array]
    """The features and the labels."""
    splits: np.ndarray
    """Each row's split, as an index into the plan's."""
    is_written: np.ndarray
    """False for a pending row, whose features are those that it would get now."""
    is_own: np.ndarray
    """False for a resumed row."""

    def __len__(self) -> int:
        return len(self.splits)

    def to_batch(self) -> pa.RecordBatch:
        read = {_READ + name: column for name, column in self.read.items()}
        stored = {_STORED + name: column for name, column in self.stored.items()}
        return pa.record_batch(read | stored | {name: getattr(self, name) for name in _MARKS})

    @classmethod
    def from_batch(cls, batch: pa.RecordBatch) -> Self:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        read, stored = (
            {name.removeprefix(prefix): column for name, column in columns.items() if name.startswith(prefix)}
            for prefix in (_READ, _STORED)
        )
        return cls(read, stored, *(columns[name].to_numpy(zero_copy_only=False) for name in _MARKS))

    def only(self, wanted: np.ndarray) -> Self:
        return self if wanted.all() else self.from_batch(self.to_batch().filter(wanted))

    def thinned(self, rows: int) -> Self:
        """At most this many rows, evenly spaced."""
        return self if len(self) <= rows else self.from_batch(self.to_batch().take(spaced(len(self), rows)))


def spaced(total: int, wanted: int) -> np.ndarray:
    """
    >>> spaced(10, 4).tolist(), spaced(2, 4).tolist()
    ([0, 2, 5, 7], [0, 1])
    """
    count = min(total, wanted)
    return np.arange(count) * total // max(count, 1)


def write_batches(path: str, batches: Sequence[pa.RecordBatch]) -> None:
    with storage.create(path) as stream, pa.ipc.new_stream(stream, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def read_sample(paths: Sequence[str]) -> Sample:
    batches = [batch for content in storage.each_brief(storage.read, paths) for batch in pa.ipc.open_stream(content)]
    return Sample.from_batch(pa.concat_batches(batches))
