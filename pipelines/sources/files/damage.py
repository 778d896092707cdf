"""A compressed stream's checksum comes last, so a job that goes on after damage must look before it reads."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.files.faults import DAMAGE, require_damage
from recprep.schemas.manifest import UnreadRest

_BLOCK = 1 << 20


def failed_checksum(
    file: InputFile,
    stored: io.BufferedIOBase,
    decompress: Callable[[io.BufferedIOBase], Any],
    count_rows: Callable[[np.ndarray], int],
    rows_are_checked: bool = False,
) -> UnreadRest | None:
    """The whole file as unread, if its bytes were altered. One that was only cut short keeps its first rows."""
    stream, block, rows = decompress(stored), np.empty(_BLOCK, np.uint8), 0
    try:
        while stream is not stored:
            before = stream.tell()
            try:
                if not stream.readinto(block.data):
                    break
            finally:
                rows += count_rows(block[: stream.tell() - before])
    except DAMAGE as error:
        require_damage(error)
        rows = max(rows * file.size // max(stored.tell(), 1), 1)
        if not isinstance(error, EOFError) or (not rows_are_checked and _may_be_whole(file, stored, stream.tell())):
            reason = f"the compressed data is damaged ({error}), so none of its rows can be trusted"
            return UnreadRest(path=file.path, reason=reason, estimated_rows=rows)
    finally:
        stored.seek(0)
    return None


def _may_be_whole(file: InputFile, stored: io.BufferedIOBase, size: int) -> bool:
    """An altered byte can make deflate run past its end, as if cut. gzip ends in its size, which tells; zlib not."""
    stored.seek(0)
    magic = stored.read(1)
    stored.seek(max(file.size - 4, 0))
    stated = int.from_bytes(stored.read(4), "little")
    return magic == b"\x78" or (magic == b"\x1f" and (stated - size + _BLOCK) % 2**32 < 2 * _BLOCK)
