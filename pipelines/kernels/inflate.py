"""The uncompressed bytes of a TFRecord file, whose compression is told by its content."""

import gzip
import io
from typing import Any, BinaryIO, cast

import numpy as np
from isal import isal_zlib

from recprep.pipelines.kernels import framing
from recprep.transforms.core.memory import address

INFLATE_ERRORS: tuple[Any, ...] = (EOFError, gzip.BadGzipFile, isal_zlib.error)
_READ_SIZE = 512 << 10
_ZLIB_READ_SIZE = 128 << 10
"""What a call leaves unread is copied for the next."""


class _ZlibReader:
    def __init__(self, stored: io.BufferedIOBase) -> None:
        self._stored = stored
        self._inflater = isal_zlib.decompressobj()
        self._position = 0

    def readinto(self, target: memoryview) -> int:
        while True:
            ended = self._inflater.eof
            data = (self._inflater.unused_data if ended else self._inflater.unconsumed_tail) or self._stored.read(
                _ZLIB_READ_SIZE
            )
            if ended:
                if not data:
                    return 0
                self._inflater = isal_zlib.decompressobj()
            if out := self._inflater.decompress(data, len(target)):
                target[: len(out)] = out
                self._position += len(out)
                return len(out)
            if not data and not self._inflater.eof:
                raise EOFError("the compressed stream ends early")

    def tell(self) -> int:
        return self._position


def inflating(stored: io.BufferedIOBase) -> Any:
    """An object with `readinto` and `tell`, which is `stored` itself unless that is gzip or zlib."""
    head = np.frombuffer(stored.read(framing.HEADER), np.uint8)
    stored.seek(0)
    # A plain file's first length may look like either magic number, but then its checksum is right.
    if len(head) < 2 or (len(head) == framing.HEADER and framing.is_header(address(head))):
        return stored
    if head[:3].tobytes() == b"\x1f\x8b\x08":
        # Unlike `IGzipFile`, it inflates straight into our buffer.
        return isal_zlib._GzipReader(cast(BinaryIO, stored), _READ_SIZE)
    if head[0] == 0x78 and int.from_bytes(head[:2].tobytes()) % 31 == 0:
        return _ZlibReader(stored)
    return stored
