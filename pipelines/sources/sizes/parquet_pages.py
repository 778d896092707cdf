"""The pages of a Parquet column, which Arrow does not show. Their headers give sizes before anything is decoded.

Damage raises `ValueError` or `LookupError` here, or gives wrong sizes. Arrow's reader is the one to report it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines.sources.sizes.bits import byte_at, varint
from recprep.transforms.core.compiled import kernel

DATA, DICTIONARY, DATA_V2 = 0, 2, 3
CODED, PREFIXED = (2, 8), 7
"""The encodings PLAIN_DICTIONARY and RLE_DICTIONARY, and DELTA_BYTE_ARRAY."""

_HEADER_OF = {DATA: 5, DICTIONARY: 7, DATA_V2: 8}
_TRUE, _FALSE, _BYTE, _I64, _BINARY, _STRUCT = 1, 2, 3, 6, 8, 12
_SHORTEST_HEADER, _LONGEST_HEADER = 128, 32 << 20
_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4_raw"}


class ParquetPage(NamedTuple):
    kind: int
    start: int
    """Of its body in the file."""
    stored: int
    size: int
    """Once decompressed."""
    header: dict[int, Any]
    """The header of its kind, by the numbers that parquet.thrift gives its members."""

    @property
    def values(self) -> int:
        """Nulls and empty lists count too."""
        return self.header[1]

    @property
    def encoding(self) -> int:
        return self.header[4 if self.kind == DATA_V2 else 2]


def pages(stream: Any, column: pq.ColumnChunkMetaData) -> Iterator[ParquetPage]:
    position = column.data_page_offset
    if column.has_dictionary_page and 0 < column.dictionary_page_offset < position:
        position = column.dictionary_page_offset
    end = position + column.total_compressed_size
    while position < end:
        header, length = _header(stream, position)
        kind, size, stored = header[1], header[2], header[3]
        if not (0 <= stored <= end - position and 0 <= size <= column.total_uncompressed_size):
            raise ValueError("a page is larger than its column")
        if kind in _HEADER_OF:
            page = ParquetPage(kind, position + length, stored, size, header[_HEADER_OF[kind]])
            if page.values < 0 or (kind != DICTIONARY and page.values > column.num_values):
                raise ValueError("a page has more values than its column")
            yield page
        position += length + stored


def _header(stream: Any, position: int) -> tuple[dict[int, Any], int]:
    """A header does not say how long it is, and one with statistics may be long."""
    size = _SHORTEST_HEADER
    while True:
        try:
            return _struct(stream.read_at(size, position), 0)
        except IndexError:
            size *= 8
            if size > _LONGEST_HEADER:
                raise


def _struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """A struct in Thrift's compact protocol, and its end. ParquetPage headers have neither lists nor maps."""
    members, number = dict[int, Any](), 0
    while tag := data[at]:
        kind, number, at = tag & 15, number + (tag >> 4), at + 1
        if kind in (_TRUE, _FALSE):
            members[number] = kind == _TRUE
        elif kind == _STRUCT:
            members[number], at = _struct(data, at)
        elif _BYTE < kind <= _I64 or kind == _BINARY:
            value = shift = 0
            while True:
                value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
                if data[at - 1] < 128 or shift > 63:
                    break
            if kind == _BINARY:
                at += value
            else:
                members[number] = value >> 1 ^ -(value & 1)
        else:
            raise ValueError("this is no page header")
    return members, at + 1


def longest_entry(stream: Any, column: pq.ColumnChunkMetaData, dictionary: ParquetPage) -> int:
    return _longest(_decompressed(stream.read_at(dictionary.stored, dictionary.start), dictionary.size, column))


def values_by_row(
    stream: Any, column: pq.ColumnChunkMetaData, leaf: Any, page: ParquetPage, most_rows: int
) -> np.ndarray:
    """For a page of lists: how many values continue the page before, and then how many each row has."""
    counts = np.zeros(min(page.values, most_rows) + 1, np.int64)
    if page.kind == DATA_V2:
        levels = np.frombuffer(stream.read_at(min(page.header[6], page.stored), page.start), np.uint8)
    else:
        levels = _decompressed(stream.read_at(page.stored, page.start), page.size, column)[4:]
    return counts[: _count_values(levels, leaf.max_repetition_level.bit_length(), page.values, counts) + 1]


def prefix_bytes(stream: Any, column: pq.ColumnChunkMetaData, leaf: Any, page: ParquetPage) -> int:
    """For a `PREFIXED` page: the bytes that its texts take over from their predecessors."""
    stored = stream.read_at(page.stored, page.start)
    if page.kind == DATA_V2:
        levels = page.header[5] + page.header[6]
        if not page.header.get(7, True):
            return _sum_of_deltas(np.frombuffer(stored[levels:], np.uint8), page.values)
        return _sum_of_deltas(_decompressed(stored[levels:], page.size - levels, column), page.values)
    body = _decompressed(stored, page.size, column)
    for _ in filter(None, (leaf.max_repetition_level, leaf.max_definition_level)):
        body = body[4 + int.from_bytes(body[:4].tobytes(), "little") :]
    return _sum_of_deltas(body, page.values)


def _decompressed(stored: bytes, size: int, column: pq.ColumnChunkMetaData) -> np.ndarray:
    codec = column.compression
    if codec == "UNCOMPRESSED":
        body = stored
    elif codec in _CODECS:
        body = pa.decompress(stored, size, _CODECS[codec])
    else:  # Hadoop's LZ4 has blocks, each behind its two sizes.
        blocks, at = [], 0
        while at < len(stored):
            full, packed = (int.from_bytes(stored[start : start + 4]) for start in (at, at + 4))
            blocks.append(pa.decompress(stored[at + 8 : at + 8 + packed], min(full, size), "lz4_raw"))
            at += 8 + packed
        body = b"".join(blocks)
    return np.frombuffer(memoryview(body).toreadonly(), np.uint8)


@kernel
def _longest(texts: np.ndarray) -> int:
    at = longest = 0
    while at + 4 <= len(texts):
        length = byte_at(texts, at) | byte_at(texts, at + 1) << 8
        length |= byte_at(texts, at + 2) << 16 | byte_at(texts, at + 3) << 24
        at += 4 + length
        if at <= len(texts):
            longest = max(longest, length)
    return longest


@kernel
def _packed(data: np.ndarray, bit: int, width: int) -> int:
    """The number of up to 32 bits that starts at `bit`."""
    word = 0
    for byte in range(bit >> 3, min((bit + width + 7) >> 3, len(data))):
        word |= byte_at(data, byte) << 8 * (byte - (bit >> 3))
    return word >> (bit & 7) & (1 << width) - 1


@kernel
def _count_values(levels: np.ndarray, width: int, values: int, counts: np.ndarray) -> int:
    """Repetition levels are runs of one level, and runs of packed ones. The level 0 starts a row. Returns the rows."""
    at = row = 0
    while values and at < len(levels):
        header, at = varint(levels, at)
        is_packed = header & 1
        run = min((header >> 1) * (8 if is_packed else 1), values)
        if not is_packed and _packed(levels, 8 * at, width):
            counts[row] += run
        else:
            for index in range(run):
                starts_row = not is_packed or not _packed(levels, 8 * at + index * width, width)
                row = min(row + starts_row, len(counts) - 1)
                counts[row] += 1
        at += (run + 7) // 8 * width if is_packed else (width + 7) // 8
        values -= run
    return row


@kernel
def _sum_of_deltas(data: np.ndarray, most: int) -> int:
    """The sum of the numbers of a DELTA_BINARY_PACKED run."""
    block, at = varint(data, 0)
    groups, at = varint(data, at)
    count, at = varint(data, at)
    first, at = varint(data, at)
    total = value = first >> 1 ^ -(first & 1)
    left = min(count, most) - 1
    while left > 0 and 0 < groups <= min(block, len(data) - at):
        least, widths = varint(data, at)
        at = widths + groups
        for group in range(min(groups, len(data) - widths)):
            width, size = min(byte_at(data, widths + group), 32), min(block // groups, left)
            for index in range(size):
                value += (least >> 1 ^ -(least & 1)) + _packed(data, 8 * at + index * width, width)
                total += value
            at, left = at + size * width // 8, left - size
    return max(total, 0)
