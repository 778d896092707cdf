"""Writes rows to one shard file."""

import contextlib
import io
from collections.abc import Iterable
from typing import BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.dataset.layouts import new_encoder, snappy
from recprep.pipelines.dataset.layouts.deflate import Deflater
from recprep.schemas.features import Schema
from recprep.schemas.manifest import Shard
from recprep.schemas.output import Output

_STEP = 1 << 20


class ShardWriter(contextlib.ExitStack):
    """A context manager. The file appears at `finish`, and its bytes depend on the rows alone."""

    def __init__(
        self, path: str, schema: Schema, output: Output, stream: BinaryIO | None = None, durable: bool = True
    ) -> None:
        super().__init__()
        self._path = path
        self._stream = stream or self.enter_context(storage.create(path, durable))
        self._encoder = new_encoder(output.layout, schema, output.compression)
        self._compression = "none" if output.layout == "parquet" else output.compression
        self._deflater = Deflater() if self._compression == "gzip" else None
        self._pending = np.empty(_STEP, np.uint8)
        self._tail = b""
        self.rows = self._encoded = self._bytes = self._crc = 0

    @property
    def raw_bytes(self) -> int:
        """The size so far before compression."""
        return getattr(self._encoder, "raw_bytes", self._encoded)

    def write(self, rows: pa.RecordBatch) -> None:
        self.rows += len(rows)
        self._add(self._encoder.encode(rows))

    def finish(self) -> Shard:
        self._add(self._encoder.finish())
        self._compress(self._pending[: self._encoded % _STEP], is_last=True)
        self.close()
        sizes = {"rows": self.rows, "bytes": self._bytes, "raw_bytes": self.raw_bytes}
        return Shard(path=self._path, crc32c=self._crc, tail=self._tail.hex(), **sizes)

    def _add(self, blocks: Iterable[np.ndarray]) -> None:
        # A compressor's output depends on how its input is cut, so it is always fed the same steps.
        for block in blocks:
            while len(block):
                filled = self._encoded % _STEP
                size = min(len(block), _STEP - filled)
                self._pending[filled : filled + size], block = block[:size], block[size:]
                self._encoded += size
                if filled + size == _STEP:
                    self._compress(self._pending)

    def _compress(self, data: np.ndarray, is_last: bool = False) -> None:
        if self._deflater:
            self._store(self._deflater.compress(data.data, is_last))
        else:
            self._store(snappy.compress(data.data) if self._compression == "snappy" else data.tobytes())

    def _store(self, data: bytes) -> None:
        self._stream.write(data)
        self._bytes += len(data)
        self._crc = google_crc32c.extend(self._crc, data)
        self._tail = (self._tail + data[-12:])[-12:]


def stored_bytes(rows: pa.RecordBatch, schema: Schema, output: Output) -> int:
    """The size of a shard of these rows."""
    writer = ShardWriter("", schema, output, io.BytesIO())
    writer.write(rows)
    return writer.finish().bytes
