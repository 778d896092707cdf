"""The bytes of text in each column of each row group, which newer writers note and Arrow does not show."""

import functools
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from recprep.pipelines.sources.sizes.bits import byte_at, varint
from recprep.transforms.core.compiled import kernel

_TRUE, _FALSE, _BYTE, _I64, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 6, 7, 8, 9, 10, 12
_PATH = np.array([4, 0, 1, 0, 3, 16, 1])
"""By parquet.thrift: row_groups, each, columns, each, meta_data, size_statistics, unencoded_byte_array_data_bytes."""
_COLUMN_DEPTH, _MAX_DEPTH = 4, 32


class TextSizes:
    """It reads the footer only when it is first asked."""

    def __init__(self, stream: Any, metadata: pq.FileMetaData) -> None:
        self._stream, self._metadata = stream, metadata

    def of(self, group: int, column: int) -> int | None:
        size = int(self._sizes[group, column])
        return size if size >= 0 else None

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        length = self._metadata.serialized_size
        footer = np.frombuffer(self._stream.read_at(length, self._stream.size() - 8 - length), np.uint8)
        sizes = np.full((self._metadata.num_row_groups, self._metadata.num_columns), -1, np.int64)
        _find(footer, sizes.reshape(-1), np.zeros((_MAX_DEPTH, 3), np.int64))
        return sizes


@kernel
def _is_on_path(stack: np.ndarray, depth: int) -> bool:
    for level in range(depth):  # noqa: SIM110 (Numba has no `all`.)
        if stack[level, 0] != _PATH[level]:
            return False
    return True


@kernel
def _find(data: np.ndarray, sizes: np.ndarray, stack: np.ndarray) -> None:
    """Walks Thrift's compact protocol. A level of the stack is a struct's member, or a list's kind and length."""
    at, depth, column = 0, 1, -1
    while 0 < depth < len(stack) and 0 <= at < len(data):
        member, kind, left = stack[depth - 1, 0], stack[depth - 1, 1], stack[depth - 1, 2]
        if kind and not left:
            depth -= 1
            continue
        if kind:
            stack[depth - 1, 2] = left - 1
            kind = max(kind, _BYTE)  # In a list, a bool takes a byte.
        else:
            tag, at = byte_at(data, at), at + 1
            if not tag:
                depth -= 1
                continue
            kind, member = tag & 15, member + (tag >> 4)
            if not tag >> 4:
                member, at = varint(data, at)
                member >>= 1
            stack[depth - 1, 0] = member
        if kind == _STRUCT:
            column += depth == _COLUMN_DEPTH and _is_on_path(stack, depth)
            stack[depth, 0] = stack[depth, 1] = 0
            depth += 1
        elif kind in (_LIST, _SET) and at < len(data):
            tag, at = byte_at(data, at), at + 1
            left = tag >> 4
            if left == 15:
                left, at = varint(data, at)
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = 0, max(tag & 15, _TRUE), left
            depth += 1
        elif kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif _BYTE < kind <= _I64 or kind == _BINARY:
            value, at = varint(data, at)
            if kind == _BINARY:
                at += value
            elif depth == len(_PATH) and 0 <= column < len(sizes) and _is_on_path(stack, depth):
                sizes[column] = value >> 1
        elif kind > _FALSE:
            return
