"""Compressed blocks that do not say how large they are, decompressed a piece at a time."""

import bz2
import io
import lzma
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from isal import igzip_lib

from recprep.pipelines.sources.sizes.limits import require_small_block

PIECE = 1 << 20
_STREAMED: dict[str, Any] = {
    "deflate": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
_LZ4_FRAME = b"\x04\x22\x4d\x18\x60\x70\x73"
"""Arrow must be told the size of a bare LZ4 block, but not of a frame. This starts one with blocks of up to 4 MiB."""


def decompressed(block: bytes, codec: str, place: str) -> Iterator[bytes]:
    """`codec` is deflate, bzip2, xz, zstd, lz4 or snappy."""
    if codec in _STREAMED:
        decompressor = _STREAMED[codec]()
        yield decompressor.decompress(block, PIECE)
        while not decompressor.eof:
            if not (piece := decompressor.decompress(b"", PIECE)) and not decompressor.eof:
                raise EOFError("a compressed block ends early")
            yield piece
    elif codec == "snappy":
        size = 0
        for index, byte in enumerate(block[:5]):
            size |= (byte & 127) << 7 * index
            if byte < 128:
                break
        yield whole(block, size, "snappy", place)
    else:
        if codec == "lz4":
            block = _LZ4_FRAME + len(block).to_bytes(4, "little") + block + bytes(4)
        stream = pa.CompressedInputStream(pa.BufferReader(block), codec)
        yield from iter(lambda: stream.read(PIECE), b"")


def whole(block: bytes, size: int, codec: str, place: str) -> bytes:
    """For Snappy and LZ4, which shrink nothing to less than a 255th."""
    if size > 255 * len(block):
        raise OSError("a compressed block claims more bytes than it can hold")
    require_small_block(place, "a block", size, "write the file with smaller blocks")
    return pa.decompress(block, size, codec, asbytes=True)


class Pieces:
    """Pieces end to end, as a stream that raises `OverflowError` when asked for bytes past its `limit`."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._current, self._start = pieces, io.BytesIO(), 0
        self.limit = 0

    def tell(self) -> int:
        return self._start + self._current.tell()

    def read(self, size: int) -> bytes:
        data = self._current.read(size)
        if len(data) >= size:
            return data
        parts, lacking = [data], size - len(data)
        if self.tell() + lacking > self.limit:
            raise OverflowError
        for piece in self._pieces:
            self._start, self._current = self.tell(), io.BytesIO(piece)
            parts.append(self._current.read(lacking))
            if not (lacking := lacking - len(parts[-1])):
                break
        return b"".join(parts)
