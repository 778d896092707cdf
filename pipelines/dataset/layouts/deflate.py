"""gzip at level 1, with bytes that depend on the input alone.

ISA-L's depend on where its state lies in memory: one address in 8,192 finds another match near the start of a stream.
So two compressors take the start, and if they disagree, a third takes over.
"""

from typing import Any

from isal import isal_zlib

_GZIP = 16 + isal_zlib.MAX_WBITS
_TELLING_BYTES = 1024
"""Output beyond the header comes in whole blocks, and the first of them covers the start."""


class _Compressor:
    def __init__(self) -> None:
        self._stream, self.unsent = isal_zlib.compressobj(1, wbits=_GZIP), b""

    def add(self, data: Any, is_last: bool) -> None:
        self.unsent += self._stream.compress(data)
        if is_last:
            self.unsent += self._stream.flush()


class Deflater:
    def __init__(self) -> None:
        self._own, self._twin = _Compressor(), _Compressor()
        self._start: list[tuple[bytes, bool]] | None = []
        """The steps so far, until the compressor has been chosen."""

    def compress(self, data: Any, is_last: bool) -> bytes:
        """The next bytes of the file, if any are ready."""
        self._own.add(data, is_last)
        if self._start is not None:
            self._twin.add(data, is_last)
            self._start.append((bytes(data), is_last))
            if len(self._own.unsent) < _TELLING_BYTES and not is_last:
                return b""
            self._choose(self._start)
            self._start = None
        ready, self._own.unsent = self._own.unsent, b""
        return ready

    def _choose(self, start: list[tuple[bytes, bool]]) -> None:
        if self._own.unsent != self._twin.unsent:
            self._own = _Compressor()  # It is made while the other two still hold their addresses.
            for step in start:
                self._own.add(*step)
