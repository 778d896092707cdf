"""CRC-32C inside kernels. A library call a record would hold the GIL and cost more than a short record's parse."""

from typing import Any

import google_crc32c
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recprep.transforms.core.memory import kernel, peek8, peek64, shift_right

_ONES = 0xFFFFFFFF
_TABLE = np.array([google_crc32c.extend(_ONES, bytes([byte])) ^ _ONES for byte in range(256)], np.int64)


@kernel
def _add_byte(crc: int, byte: int) -> int:
    return _TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)


@kernel
def add_word_portably(crc: int, word: int) -> int:
    for shift in range(0, 64, 8):
        crc = _add_byte(crc, shift_right(word, shift))
    return crc


@intrinsic
def _add_word(typing: Any, crc: Any, word: Any) -> Any:
    """Extends `crc` by eight bytes, with the CPU's own instruction where it has one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        features = context.codegen().magic_tuple()[2].split(",")
        if "+sse4.2" not in features:
            return context.compile_internal(builder, lambda crc, word: add_word_portably(crc, word), signature, args)
        shape = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, "llvm.x86.sse42.crc32.64.64"), args)

    return types.int64(types.int64, types.int64), emit


_LANE = 512
# What a CRC becomes after a lane of zeros, by each of its four bytes. It joins lanes that were summed side by side.
_SKIP_LANE = np.array(
    [
        [google_crc32c.extend((byte << shift) ^ _ONES, bytes(_LANE)) ^ _ONES for byte in range(256)]
        for shift in range(0, 32, 8)
    ],
    np.int64,
)


@kernel
def _skip_lane(crc: int) -> int:
    low = _SKIP_LANE[0, crc & 0xFF] ^ _SKIP_LANE[1, (crc >> 8) & 0xFF]
    return low ^ _SKIP_LANE[2, (crc >> 16) & 0xFF] ^ _SKIP_LANE[3, (crc >> 24) & 0xFF]


@kernel
def crc32c(at: int, size: int) -> int:
    crc, end = _ONES, at + size
    while end - at >= 3 * _LANE:  # The instruction takes three cycles, but one can start in each.
        second = third = 0
        for word in range(at, at + _LANE, 8):
            crc = _add_word(crc, peek64(word))
            second = _add_word(second, peek64(word + _LANE))
            third = _add_word(third, peek64(word + 2 * _LANE))
        crc = _skip_lane(_skip_lane(crc) ^ second) ^ third
        at += 3 * _LANE
    while end - at >= 8:
        crc = _add_word(crc, peek64(at))
        at += 8
    for byte in range(at, end):
        crc = _add_byte(crc, peek8(byte))
    return crc ^ _ONES


@kernel
def masked_crc32c(at: int, size: int) -> int:
    """The checksum as TFRecord stores it."""
    crc = crc32c(at, size)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & _ONES
