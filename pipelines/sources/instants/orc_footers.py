"""The parts of ORC's footers that Arrow does not show. They are protocol buffers, compressed in chunks."""

import functools
import io
import zlib
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

NONE, ZLIB, SNAPPY, LZO, LZ4, ZSTD = range(6)
_MESSAGES = """
name: "orc.proto"
message_type { name: "PostScript"
  field { name: "footer_length" number: 1 type: TYPE_UINT64 }
  field { name: "codec" number: 2 type: TYPE_UINT32 }
  field { name: "chunk_size" number: 3 type: TYPE_UINT64 } }
message_type { name: "Footer"
  field { name: "stripes" number: 3 type_name: "Stripe" label: LABEL_REPEATED }
  field { name: "types" number: 4 type_name: "Type" label: LABEL_REPEATED } }
message_type { name: "Stripe"
  field { name: "offset" number: 1 type: TYPE_UINT64 }
  field { name: "index_length" number: 2 type: TYPE_UINT64 }
  field { name: "data_length" number: 3 type: TYPE_UINT64 }
  field { name: "footer_length" number: 4 type: TYPE_UINT64 } }
message_type { name: "Type" field { name: "kind" number: 1 type: TYPE_UINT32 } }
message_type { name: "StripeFooter" field { name: "writer_zone" number: 3 type: TYPE_BYTES } }
"""
"""The fields that are needed, by their numbers in ORC's specification. All others pass through unchanged."""
_CHUNK_HEADER = 3


@functools.cache
def _classes() -> dict[str, Any]:
    file = text_format.Parse(_MESSAGES, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def _parse(name: str, data: bytes) -> Any:
    try:
        return _classes()[name].FromString(data)
    except DecodeError as error:
        raise pa.ArrowInvalid(str(error)) from None


class Footers:
    """Those of a file that Arrow has opened, and whose end is therefore sound."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream, size = stream, stream.size()
        length = stream.read_at(1, size - 1)[0]
        self._postscript = _parse("PostScript", stream.read_at(length, size - 1 - length))
        self._start, self._length = size - 1 - length - self._postscript.footer_length, self._postscript.footer_length
        self.codec: int = self._postscript.codec

    @functools.cached_property
    def _footer(self) -> Any:
        return _parse("Footer", self._read(self._start, self._length))

    def writer_zone(self, stripe: int) -> str:
        place = self._footer.stripes[stripe]
        start = place.offset + place.index_length + place.data_length
        return _parse("StripeFooter", self._read(start, place.footer_length)).writer_zone.decode()

    def with_kind(self, old: int, new: int) -> pa.NativeFile:
        """The file as if its columns of the kind `old` were of the kind `new`."""
        for column in self._footer.types:
            if column.kind == old:
                column.kind = new
        footer = self._footer.SerializeToString()
        if self.codec != NONE:
            size = self._postscript.chunk_size
            chunks = (footer[start : start + size] for start in range(0, len(footer), size))
            footer = b"".join((2 * len(chunk) + 1).to_bytes(_CHUNK_HEADER, "little") + chunk for chunk in chunks)
        self._postscript.footer_length = len(footer)
        postscript = self._postscript.SerializeToString()
        return pa.PythonFile(_WithEnd(self._stream, self._start, footer + postscript + bytes([len(postscript)])), "r")

    def _read(self, start: int, length: int) -> bytes:
        if start + length > self._stream.size():
            raise pa.ArrowInvalid("a footer lies past the end of the file")
        data = self._stream.read_at(length, start)
        if self.codec == NONE:
            return data
        chunks, at = [], 0
        while at < len(data):
            size, is_plain = divmod(int.from_bytes(data[at : at + _CHUNK_HEADER], "little"), 2)
            at += _CHUNK_HEADER + size
            try:
                chunks.append(data[at - size : at] if is_plain else _decompress(self.codec, data[at - size : at]))
            except (zlib.error, IndexError) as error:
                raise pa.ArrowInvalid(str(error)) from None
        return b"".join(chunks)


def _decompress(codec: int, chunk: bytes) -> bytes:
    if codec == ZLIB:
        return zlib.decompress(chunk, -zlib.MAX_WBITS)
    if codec == ZSTD:
        return pa.CompressedInputStream(pa.BufferReader(chunk), "zstd").read()
    if codec == SNAPPY:
        return pa.decompress(chunk, _snappy_size(chunk), "snappy", asbytes=True)
    return pa.decompress(chunk, _lz4_size(chunk), "lz4_raw", asbytes=True)


def _snappy_size(chunk: bytes) -> int:
    """A block starts with its size, in groups of seven bits. That of an ORC chunk has at most four."""
    size = 0
    for index, byte in enumerate(chunk[:4]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return size


def _lz4_size(chunk: bytes) -> int:
    """Arrow must be told a block's size, which is the sum of its literals and matches."""
    size = at = 0

    def extended(length: int) -> int:
        nonlocal at
        goes_on = length == 15
        while goes_on:
            length, goes_on, at = length + chunk[at], chunk[at] == 255, at + 1
        return length

    while True:
        token, at = chunk[at], at + 1
        literals = extended(token >> 4)
        size, at = size + literals, at + literals + 2
        if at > len(chunk):
            return size
        size += extended(token & 15) + 4


class _WithEnd(io.RawIOBase):
    """The first `kept` bytes of a file, and then `end`."""

    def __init__(self, stream: pa.NativeFile, kept: int, end: bytes) -> None:
        self._stream, self._kept, self._end, self._position = stream, kept, end, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._kept + len(self._end))[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, stop = self._position, self._kept + len(self._end) if size < 0 else self._position + size
        data = self._stream.read_at(min(stop, self._kept) - start, start) if start < self._kept else b""
        if stop > self._kept:
            data += self._end[max(start - self._kept, 0) : stop - self._kept]
        self._position += len(data)
        return data
