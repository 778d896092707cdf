"""The `parquet` layout: a plain Parquet file, with a row group for each few blocks of the `columnar` layout."""

import io
from collections.abc import Iterator

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines.dataset.layouts.blocks import BlockCutter, RowRange
from recprep.pipelines.dataset.layouts.damage import WRONG_ROWS, open_shard
from recprep.schemas.features import Feature, Schema
from recprep.schemas.manifest import Shard
from recprep.transforms.core import arrow

_GROUP_ROWS, _GROUP_BYTES = 1 << 16, 8 << 20
# Parquet lacks the first, and Spark cannot read the second. float32 holds both exactly.
_WIDENED = ("bfloat16", "float16")
_PROGRESS = "recprep.crc32c"
"""In the footer: a number of leading bytes, and their CRC-32C. With the bytes that follow it gives the file's."""


class ParquetEncoder:
    def __init__(self, schema: Schema, compression: str) -> None:
        self._features, self._groups = schema.columns, BlockCutter(schema, _GROUP_ROWS, _GROUP_BYTES)
        types = {name: ("float32" if f.dtype in _WIDENED else f.dtype, f.length) for name, f in self._features.items()}
        self._sink, self._size, self._crc = io.BytesIO(), 0, 0
        self._writer = pq.ParquetWriter(
            self._sink,
            pa.schema({name: arrow.arrow_type(*kind) for name, kind in types.items()}),
            compression=compression,
            compression_level=1 if compression == "gzip" else None,
            use_dictionary=[name for name, each in self._features.items() if each.length == 1],
            write_page_checksum=True,
        )

    @property
    def raw_bytes(self) -> int:
        return self._groups.bytes

    def encode(self, rows: pa.RecordBatch) -> Iterator[np.ndarray]:
        return map(self._write, self._groups.add(rows))

    def finish(self) -> list[np.ndarray]:
        written = [self._write(group) for group in self._groups.finish()]
        self._writer.add_key_value_metadata({_PROGRESS: f"{self._size} {self._crc}"})
        self._writer.close()
        return [*written, self._drain()]

    def _write(self, block: RowRange) -> np.ndarray:
        rows = block.rows()
        columns = list(map(_widened, rows.columns, self._features.values()))
        self._writer.write_batch(pa.record_batch(columns, schema=self._writer.schema), len(rows))
        return self._drain()

    def _drain(self) -> np.ndarray:
        data = self._sink.getvalue()
        self._sink.truncate(self._sink.seek(0))
        self._size, self._crc = self._size + len(data), google_crc32c.extend(self._crc, data)
        return np.frombuffer(data, np.uint8)


def read_row_groups(
    path: str, shard: Shard, columns: dict[str, Feature], first: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """Rows `first` up to `stop`, in the types that the encoder was given."""
    with open_shard(path, shard, (ValueError, KeyError, OSError, pa.ArrowException)) as stored:
        file = pq.ParquetFile(stored, page_checksum_verification=True, pre_buffer=False)
        size, crc = map(int, (file.metadata.metadata or {})[_PROGRESS.encode()].split())
        stored.seek(size)
        if google_crc32c.extend(crc, stored.read()) != shard.crc32c:
            raise ValueError("its footer is not that of the manifest's shard")
        if file.metadata.num_rows != shard.rows:
            raise ValueError(WRONG_ROWS)
        # By number, since a dot in a name would be taken for a path.
        numbers = {name: number for number, name in enumerate(file.schema_arrow.names)}
        wanted, end = [numbers[name] for name in columns], 0
        for group in range(file.num_row_groups):
            start, end = end, end + file.metadata.row_group(group).num_rows
            if (low := max(first, start)) < (high := min(stop, end)):
                table = file.reader.read_row_group(group, wanted, use_threads=False).slice(low - start, high - low)
                for rows in table.to_batches():
                    yield pa.record_batch({name: _narrowed(rows[name], each) for name, each in columns.items()})


def _widened(column: pa.Array, feature: Feature) -> pa.Array:
    if feature.dtype not in _WIDENED:
        return column
    values, splits = arrow.flat_values(column)
    numbers = values.to_numpy()
    wide = (numbers.astype(np.uint32) << 16).view(np.float32) if feature.dtype == "bfloat16" else numbers.astype("f4")
    return arrow.from_values(pa.array(wide), feature.length, splits)


def _narrowed(column: pa.Array, feature: Feature) -> pa.Array:
    if feature.dtype not in _WIDENED:
        return column
    values, splits = arrow.flat_values(column)
    wide = values.to_numpy()
    numbers = (wide.view(np.uint32) >> 16).astype(np.uint16) if feature.dtype == "bfloat16" else wide.astype("f2")
    return arrow.from_values(pa.array(numbers), feature.length, splits)
