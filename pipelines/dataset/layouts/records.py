"""Reads the TFRecords of a shard without TensorFlow. No record is given out before its checksum has passed."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from isal import igzip, isal_zlib

from recprep.pipelines.dataset.layouts.columnar_format import RECORD_FOOTER, RECORD_HEADER
from recprep.pipelines.dataset.layouts.damage import WRONG_ROWS, open_shard
from recprep.schemas.manifest import Shard

_CHUNK_BYTES, _CHUNK_ROWS = 1 << 20, 64  # A chunk costs some Python for each column.
_FAILS = "a record fails its checksum"


class Records(NamedTuple):
    """Some records in a buffer, and which of their rows are wanted."""

    data: Any
    starts: np.ndarray
    sizes: np.ndarray
    first: int
    stop: int


def read_records(path: str, shard: Shard, layout: str, compression: str, first: int, stop: int) -> Iterator[Records]:
    """Those that hold rows `first` up to `stop`. A `columnar` record comes alone."""
    with open_shard(path, shard, (ValueError, EOFError, igzip.BadGzipFile, isal_zlib.error)) as stored:
        stream, seen = _inflated(stored, compression), 0
        for records in _blocks(stream, shard.raw_bytes) if layout == "columnar" else _examples(stream, shard):
            low, high, seen = max(first - seen, 0), min(stop - seen, records.stop), seen + records.stop
            if seen > shard.rows or (seen == shard.rows and stream.read(1)):
                break
            if low < high:
                yield records._replace(first=low, stop=high)
            if seen >= stop:
                return
        raise ValueError(WRONG_ROWS)


def _inflated(stored: io.BufferedIOBase, compression: str) -> Any:
    if compression == "snappy":
        from recprep.pipelines.dataset.layouts.snappy import SnappyReader  # Arrow is slow to import.

        return io.BufferedReader(SnappyReader(stored))
    return igzip.IGzipFile(fileobj=stored) if compression == "gzip" else stored


def _blocks(stream: Any, most: int) -> Iterator[Records]:
    while header := stream.read(RECORD_HEADER):
        size = int.from_bytes(_checked(header[:8], header[8:]), "little")
        record = _checked(stream.read(min(size, most)), stream.read(RECORD_FOOTER))
        yield Records(record, np.zeros(1, np.int64), np.array([size]), 0, int.from_bytes(record[:4], "little"))


def _checked(data: bytes, checksum: bytes) -> bytes:
    crc = google_crc32c.value(data)
    if (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little") != checksum:
        raise ValueError(_FAILS)
    return data


def _examples(stream: Any, shard: Shard) -> Iterator[Records]:
    from recprep.pipelines.kernels import framing
    from recprep.transforms.core import memory  # Numba is slow to import.

    rest = np.empty(0, np.uint8)
    step = min(max(_CHUNK_ROWS * shard.raw_bytes // shard.rows, _CHUNK_BYTES), 16 * _CHUNK_BYTES)
    while True:
        data = np.empty(len(rest) + max(step, len(rest)), np.uint8)
        data[: len(rest)] = rest
        if not (fresh := stream.readinto(data[len(rest) :].data)):
            return
        end = len(rest) + fresh
        found = np.empty((end // framing.OVERHEAD + 1, 3), np.int64)
        count, used, status = framing.find_records(memory.address(data), 0, end, found)
        starts, sizes, intact = found[:count].T.copy()
        if status != framing.FINE or not intact.all():
            raise ValueError(_FAILS)
        rest = data[used:end]
        yield Records(data, starts, sizes, 0, count)
