"""Tells damage, which a job may skip, from what is no fault of the file's bytes, which it never may.

Libraries raise the same few exceptions for both, and some keep only the text of what a stream raised.
"""

import contextlib
import errno
import io
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.kernels.inflate import INFLATE_ERRORS
from recprep.schemas.errors import DataError, RecprepError

DAMAGE: Any = (*INFLATE_ERRORS, lzma.LZMAError, pa.ArrowException, OSError, UnicodeError)
"""What damage may show as. `require_damage` says whether it is."""

_NO_MEMORY = re.compile(r"(?i)bad_alloc|MemoryError|(out of|not enough|insufficient) memory|alloc\w* (error|fail)")
_ABSURD_REQUEST = re.compile(r"alloc.* (size (-\d+|\d{12,})|too large|overflows)|[Nn]egative .*size")
_FROM_STREAM = re.compile(r"\[Errno \d+\]")
_UNSUPPORTED = re.compile(r"(?i)not built|LZO.* not|decrypt|is encrypted|time ?zone (file|database)|zoneinfo")
_LONG_WINDOW = "requires too much memory"
_LARGE_READ = 16 << 20


class _Input(io.BufferedIOBase):
    """A stored file. Whatever its file system raises becomes an `OSError` with an `errno` and the path."""

    def __init__(self, stored: io.BufferedIOBase, path: str) -> None:
        self._stored, self._path = stored, path
        self.fault: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stored.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_SET and not 0 <= offset < 1 << 43:
            raise OSError("an offset lies outside the file")
        return self._watched(self._stored.seek, offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        if size and size > _LARGE_READ:  # A damaged length must not be taken for a want of memory.
            position = self.tell()
            size = max(min(size, self.seek(0, io.SEEK_END) - position), 0)
            self.seek(position)
        if size and size < -1:
            raise OSError("a length is negative")
        return self._watched(self._stored.read, size)

    def readinto(self, target: Any) -> int:
        return self._watched(self._stored.readinto, target)

    def _watched(self, request: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return request(*arguments)
        except MemoryError:
            raise
        except Exception as error:
            code, cause = getattr(error, "errno", None) or errno.EIO, getattr(error, "strerror", None) or repr(error)
            self.fault = OSError(code, cause, self._path)
            raise self.fault from error


def open_input(path: str) -> AbstractContextManager[io.BufferedIOBase]:
    """`storage.open_read` for a decoder."""
    return watched(storage.open_read(path), path)


@contextlib.contextmanager
def watched(stored: io.BufferedIOBase, path: str) -> Iterator[io.BufferedIOBase]:
    """Within the block, a failure of the storage, of memory or of the decoder says what it was. It closes `stored`."""
    with stored:
        stream = _Input(stored, path)
        try:
            yield stream
        except Exception as error:
            if stream.fault and stream.fault is not error:
                raise stream.fault from None
            if stream.fault or isinstance(error, RecprepError):
                raise
            if _lacks_memory(error):
                raise MemoryError(f"while reading {path}") from error
            if problem := _unsupported(error):
                raise DataError(f"{path}: {problem}") from None
            raise
        if stream.fault:
            raise stream.fault


def require_damage(error: Exception) -> None:
    """Raises `error` again, unless it shows that the file's bytes are wrong. `watched` then explains it."""
    is_storage = getattr(error, "errno", None) or _FROM_STREAM.search(str(error))
    if is_storage or isinstance(error, RecprepError) or _lacks_memory(error) or _unsupported(error):
        raise error


@contextlib.contextmanager
def ignoring_damage() -> Iterator[None]:
    """For a first look at a file. Its reader reports the damage later."""
    try:
        yield
    except DAMAGE as error:
        require_damage(error)


def _lacks_memory(error: Exception) -> bool:
    """Only a damaged length asks for hundreds of gigabytes at once."""
    is_memory = isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))
    return bool(is_memory and not _ABSURD_REQUEST.search(str(error)))


def _unsupported(error: Exception) -> str | None:
    if _LONG_WINDOW in str(error):
        return "its Zstandard window is over 128 MiB. Unpack it with `zstd -d --long=31`, and name the result"
    is_beyond_arrow = isinstance(error, pa.ArrowCapacityError | pa.ArrowNotImplementedError)
    if is_beyond_arrow or (isinstance(error, DAMAGE) and _UNSUPPORTED.search(str(error))):
        return f"Arrow cannot decode it here ({str(error).strip()[:200]})"
    return None
