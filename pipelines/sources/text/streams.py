"""The UTF-8 bytes of a text file, whose compression is told by its content."""

import bz2
import io
import lzma
from typing import Any

import pyarrow as pa

from recprep.pipelines.records.inflate import DAMAGE, inflating

TEXT_DAMAGE: Any = (*DAMAGE, lzma.LZMAError, OSError)
_ARROW_CODECS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_ZLIB_OR_GZIP = (b"\x1f\x8b", b"\x78\x01", b"\x78\x9c", b"\x78\xda")


class _Raw(io.RawIOBase):
    """Gives the whole file interface to an object that only has `readinto`."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._position = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        size = self._stream.readinto(target)
        self._position += size
        return size

    def tell(self) -> int:
        return self._position


def decompressing(stored: io.BufferedIOBase) -> Any:
    """An object with `readinto` and `tell`, which is `stored` itself unless that is compressed."""
    head = stored.read(10)
    stored.seek(0)
    if head[:2] in _ZLIB_OR_GZIP:
        return inflating(stored)
    if head[:4] in _ARROW_CODECS:
        return _Raw(pa.CompressedInputStream(_Raw(stored), _ARROW_CODECS[head[:4]]))
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(stored)  # type: ignore[arg-type]
    if head.startswith(b"BZh") and head[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File(stored)
    return stored


def open_text(stored: io.BufferedIOBase, encoding: str) -> Any:
    stream = decompressing(stored)
    if encoding == "utf-8":
        return stream
    return _Raw(pa.transcoding_input_stream(pa.PythonFile(_Raw(stream), "r"), encoding, "utf-8"))
