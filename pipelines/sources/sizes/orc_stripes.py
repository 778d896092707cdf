"""The stripes of an ORC file, with the sizes that its statistics give. Arrow shows neither.

Arrow also decodes a stripe only whole, unless it scans a file from its top. So a large one is made into a file.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from pyarrow import orc

from recprep.pipelines.sources.base import CHUNK_BYTES
from recprep.pipelines.sources.detect import ORC
from recprep.pipelines.sources.files.faults import ignoring_damage
from recprep.pipelines.sources.sizes import orc_lengths
from recprep.pipelines.sources.sizes.arrays import VALUE_BYTES
from recprep.pipelines.sources.sizes.blocks import decompressed
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES, cell_too_large

_WHOLE_BYTES = 4 * CHUNK_BYTES
"""A stripe that decodes to no more than this is read at once."""

_READ_AHEAD = 32  # Arrow's scanner runs this many batches ahead.
_LENGTHS, _SECOND_ENCODINGS = 2, (2, 3)
_CODECS = {1: "deflate", 2: "snappy", 4: "lz4", 5: "zstd"}
_MESSAGES = {
    "FileTail": "script:1:PostScript footer:2:Footer",
    "PostScript": "footer:1:UINT64 codec:2:UINT64 block:3:UINT64 metadata:5:UINT64",
    "Footer": "content:2:UINT64 stripes:3:Stripe* types:4:Type* rows:6:UINT64 columns:7:Statistics*",
    "Stripe": "offset:1:UINT64 index:2:UINT64 data:3:UINT64 footer:4:UINT64 rows:5:UINT64",
    "StripeFooter": "streams:1:Stream* encodings:2:Encoding*",
    "Stream": "kind:1:UINT64 column:2:UINT64 size:3:UINT64",
    "Encoding": "kind:1:UINT64",
    "Type": "members:2:UINT32* names:3:BYTES*",
    "Metadata": "stripes:1:StripeStatistics*",
    "StripeStatistics": "columns:1:Statistics*",
    "Statistics": "values:1:UINT64 strings:4:Strings binary:8:Binary",
    "Strings": "size:3:SINT64",
    "Binary": "size:1:SINT64",
}
"""What is needed of orc_proto.proto. A star marks a repeated member, and protobuf keeps those that are not named."""


@functools.cache
def _messages() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="orc.proto")
    for name, members in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for member, number, kind in (each.split(":") for each in members.split()):
            label, kind = "LABEL_REPEATED" if kind.endswith("*") else "LABEL_OPTIONAL", kind.rstrip("*")
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind}"}
            message.field.add(name=member, number=int(number), label=label, **typed)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


@contextlib.contextmanager
def _if_readable() -> Iterator[None]:
    """What is damaged, or in LZO, gives no sizes. Arrow's reader still decodes or reports it."""
    with ignoring_damage(), contextlib.suppress(DecodeError, LookupError):
        yield


def _require_memory(size: int) -> None:
    """The ORC library crashes where it is refused memory, so NumPy asks first. It touches none of it."""
    np.empty(3 * max(size, 0), np.uint8)


class Stripes:
    def __init__(self, reader: orc.ORCFile, stream: Any, path: str) -> None:
        self._reader, self._stream, self._path = reader, stream, path
        tail = _messages()["FileTail"].FromString(reader.reader.serialized_file_tail())
        self._script, self._footer = tail.script, tail.footer
        self.rows: list[int] = [stripe.rows for stripe in self._footer.stripes]

    def batches(self, stripe: int, columns: list[str]) -> Iterable[pa.RecordBatch]:
        root = self._footer.types[0]
        numbers = dict(zip(root.names, root.members, strict=True))
        nested = {name: self._nested(numbers[name.encode()]) for name in columns}
        size = self._decoded_bytes(stripe, [column for some in nested.values() for column in some])
        if size <= _WHOLE_BYTES:
            _require_memory(size)
            return [self._reader.read_stripe(stripe, columns)]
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
        fragment = dataset.OrcFileFormat().make_fragment(self._as_file(stripe))
        _require_memory(CHUNK_BYTES)
        return fragment.to_batches(columns=columns, batch_size=rows, batch_readahead=0, use_threads=False)

    def _nested(self, column: int) -> list[int]:
        """A column's number, and those of all that is in it."""
        return [column, *(each for member in self._footer.types[column].members for each in self._nested(member))]

    def _decoded_bytes(self, stripe: int, columns: list[int]) -> int:
        def size(statistics: Any) -> int:
            known = (statistics[column] for column in columns if column < len(statistics))
            return sum(each.strings.size + each.binary.size + VALUE_BYTES * each.values for each in known)

        whole = size(self._footer.columns)
        if whole > CHUNK_BYTES and len(self.rows) > 1 and stripe < len(self._statistics):
            return size(self._statistics[stripe].columns)
        return whole * self.rows[stripe] // max(sum(self.rows), 1)

    @functools.cached_property
    def _statistics(self) -> Any:
        """Each stripe's."""
        reader, script = self._reader, self._script
        start = reader.file_length - 1 - reader.file_postscript_length - script.footer - script.metadata
        with _if_readable():
            return _messages()["Metadata"].FromString(self._read(start, script.metadata)).stripes
        return []

    def _longest(self, number: int, columns: set[int]) -> dict[int, int]:
        """The length of the longest text or list in each of these columns that has any."""
        stripe, found = self._footer.stripes[number], {}
        with _if_readable():
            text = self._read(stripe.offset + stripe.index + stripe.data, stripe.footer)
            footer, start = _messages()["StripeFooter"].FromString(text), stripe.offset
            for stream in footer.streams:
                is_wanted = stream.kind == _LENGTHS and stream.column in columns
                if is_wanted and footer.encodings[stream.column].kind in _SECOND_ENCODINGS:
                    found[stream.column] = orc_lengths.longest(np.frombuffer(self._read(start, stream.size), np.uint8))
                start += stream.size
        return found

    def _read(self, start: int, size: int) -> bytes:
        stored, blocks, at = self._stream.read_at(size, start), list[bytes](), 0
        if not self._script.codec:
            return stored
        while at < len(stored):
            length, is_plain = divmod(int.from_bytes(stored[at : at + 3], "little"), 2)
            block, at = stored[at + 3 : at + 3 + length], at + 3 + length
            blocks += [block] if is_plain else decompressed(block, _CODECS[self._script.codec], self._path)
        return b"".join(blocks)

    def _as_file(self, number: int) -> pa.Buffer:
        script, footer = (type(each).FromString(each.SerializeToString()) for each in (self._script, self._footer))
        del footer.stripes[number + 1 :], footer.stripes[:number], footer.columns[:]
        (stripe,), file = footer.stripes, pa.BufferOutputStream()
        file.write(ORC)
        file.write(self._stream.read_at(stripe.index + stripe.data + stripe.footer, stripe.offset))
        stripe.offset, footer.content, footer.rows = len(ORC), file.tell(), stripe.rows
        text = footer.SerializeToString()
        if script.codec:  # A block may be marked as not compressed.
            blocks = [text[at : at + script.block] for at in range(0, len(text), script.block)]
            text = b"".join((2 * len(block) + 1).to_bytes(3, "little") + block for block in blocks)
        script.footer, script.metadata = len(text), 0
        file.write(text + script.SerializeToString() + bytes([script.ByteSize()]))
        return file.getvalue()
