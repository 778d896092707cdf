"""The parts of ORC's footers that Arrow does not show. They are protocol buffers, compressed in chunks."""

import copy
import functools
import io
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from pyarrow import orc

from recprep.pipelines.sources.detect import ORC
from recprep.pipelines.sources.sizes.blocks import decompressed

NONE, ZLIB, SNAPPY, LZO, LZ4, ZSTD = range(6)
_CODECS = {ZLIB: "deflate", SNAPPY: "snappy", LZ4: "lz4", ZSTD: "zstd"}
_MESSAGES = {
    "FileTail": "postscript:1:PostScript footer:2:Footer",
    "PostScript": "footer_length:1:UINT64 codec:2:UINT64 chunk_size:3:UINT64 metadata_length:5:UINT64",
    "Footer": "content_length:2:UINT64 stripes:3:Stripe* types:4:Type* rows:6:UINT64 columns:7:Statistics*",
    "Stripe": "offset:1:UINT64 index_length:2:UINT64 data_length:3:UINT64 footer_length:4:UINT64 rows:5:UINT64",
    "Type": "kind:1:UINT64 members:2:UINT32* names:3:BYTES*",
    "StripeFooter": "streams:1:Stream* encodings:2:Encoding* writer_zone:3:BYTES",
    "Stream": "kind:1:UINT64 column:2:UINT64 length:3:UINT64",
    "Encoding": "kind:1:UINT64",
    "Metadata": "stripes:1:StripeStatistics*",
    "StripeStatistics": "columns:1:Statistics*",
    "Statistics": "values:1:UINT64 strings:4:Strings binary:8:Binary",
    "Strings": "size:3:SINT64",
    "Binary": "size:1:SINT64",
}
"""The fields that are needed, by their numbers in ORC's specification. A star marks a repeated one.

All others pass through unchanged.
"""
_CHUNK_HEADER = 3


@functools.cache
def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="orc.proto")
    for name, members in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for member, number, kind in (each.split(":") for each in members.split()):
            label, kind = "LABEL_REPEATED" if kind.endswith("*") else "LABEL_OPTIONAL", kind.rstrip("*")
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind}"}
            message.field.add(name=member, number=int(number), label=label, **typed)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def _parse(name: str, data: bytes) -> Any:
    try:
        return _classes()[name].FromString(data)
    except DecodeError as error:
        raise pa.ArrowInvalid(str(error)) from None


class Footers:
    """Those of a file that Arrow has opened, and whose end is therefore sound."""

    def __init__(self, reader: orc.ORCFile, stream: pa.NativeFile) -> None:
        self._stream, self._tail = stream, _parse("FileTail", reader.reader.serialized_file_tail())
        self.footer, self.codec = self._tail.footer, self._tail.postscript.codec
        self._start = reader.file_length - 1 - reader.file_postscript_length - self._tail.postscript.footer_length

    def of_stripe(self, number: int) -> Any:
        stripe = self.footer.stripes[number]
        start = stripe.offset + stripe.index_length + stripe.data_length
        return _parse("StripeFooter", self.read(start, stripe.footer_length))

    def stripe_statistics(self) -> Any:
        length = self._tail.postscript.metadata_length
        return _parse("Metadata", self.read(self._start - length, length)).stripes

    def retyped(self, old: int, new: int) -> pa.NativeFile:
        """The file as if its columns of the kind `old` were of the kind `new`. These footers then describe that one."""
        tail = self._tail
        for column in tail.footer.types:
            if column.kind == old:
                column.kind = new
        if isinstance(self._stream, pa.BufferReader):  # A small file, whose many reads would each go through Python.
            return pa.BufferReader(self._stream.read_at(self._start, 0) + _written(tail))
        return pa.PythonFile(_WithEnd(self._stream, self._start, _written(tail)), "r")

    def stripe_as_file(self, number: int) -> pa.Buffer:
        tail, file = copy.deepcopy(self._tail), pa.BufferOutputStream()
        del tail.footer.stripes[number + 1 :], tail.footer.stripes[:number], tail.footer.columns[:]
        (stripe,) = tail.footer.stripes
        file.write(ORC)
        file.write(self._stored(stripe.offset, stripe.index_length + stripe.data_length + stripe.footer_length))
        stripe.offset, tail.footer.content_length, tail.footer.rows = len(ORC), file.tell(), stripe.rows
        tail.postscript.metadata_length = 0
        file.write(_written(tail))
        return file.getvalue()

    def read(self, start: int, length: int) -> bytes:
        """Decompressed, which cannot be done for LZO."""
        data = self._stored(start, length)
        if self.codec == NONE:
            return data
        chunks, at = list[bytes](), 0
        while at < len(data):
            size, is_plain = divmod(int.from_bytes(data[at : at + _CHUNK_HEADER], "little"), 2)
            at += _CHUNK_HEADER + size
            chunk = data[at - size : at]
            chunks += [chunk] if is_plain else decompressed(chunk, _CODECS[self.codec], "an ORC footer")
        return b"".join(chunks)

    def _stored(self, start: int, length: int) -> bytes:
        if start < 0 or start + length > self._stream.size():
            raise pa.ArrowInvalid("a footer points past the end of the file")
        return self._stream.read_at(length, start)


def _written(tail: Any) -> bytes:
    """The end of a file. Its footer's chunks are marked as not compressed."""
    footer, postscript = tail.footer.SerializeToString(), tail.postscript
    if postscript.codec != NONE:
        size = postscript.chunk_size
        chunks = (footer[start : start + size] for start in range(0, len(footer), size))
        footer = b"".join((2 * len(chunk) + 1).to_bytes(_CHUNK_HEADER, "little") + chunk for chunk in chunks)
    postscript.footer_length = len(footer)
    return footer + postscript.SerializeToString() + bytes([postscript.ByteSize()])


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
