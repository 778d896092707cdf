"""Kernels that look for bytes, many at a time. They may read up to `SLACK` bytes past the end that they are given."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from recprep.schemas.formats import WHITESPACE
from recprep.transforms.core.memory import kernel, peek8, prefetch

SLACK = 64
LF, CR, TAB, SPACE, QUOTE, BACKSLASH = b'\n\r\t "\\'


def as_bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(errors="surrogateescape"), np.uint8)


def separator_bytes(separator: str) -> np.ndarray:
    return as_bytes(" " if separator == WHITESPACE else separator)


def _matcher(width: int) -> Any:
    @intrinsic
    def matches(typing: Any, at: Any, byte: Any) -> Any:
        """A bit for each of the next `width` bytes, set where it equals `byte`."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector, index = ir.VectorType(ir.IntType(8), width), ir.IntType(32)
            data = builder.load(builder.inttoptr(args[0], vector.as_pointer()), align=1)
            one = builder.insert_element(vector(None), builder.trunc(args[1], ir.IntType(8)), index(0))
            equal = builder.icmp_unsigned(
                "==", data, builder.shuffle_vector(one, one, ir.VectorType(index, width)(None))
            )
            return builder.zext(builder.bitcast(equal, ir.IntType(width)), ir.IntType(64))

        return types.int64(types.int64, types.int64), emit

    return matches


matches32, matches64 = _matcher(32), _matcher(64)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


@kernel
def look_ahead(base: int, spans: np.ndarray, cell: int) -> None:
    """Starts to fetch a later cell. A column's cells lie too far apart for the CPU to foresee them."""
    prefetch(base + spans[np.uint64(min(cell + 32, len(spans) - 1)), 0])


@kernel
def find(at: int, end: int, first: int, second: int, third: int) -> int:
    """The position of any of three bytes, or `end`."""
    while at < end:
        found = matches32(at, first) | matches32(at, second) | matches32(at, third)
        if found:
            return min(at + lowest_bit(found), end)
        at += 32
    return end


@kernel
def starts_with(at: int, end: int, text: np.ndarray) -> bool:
    same = 0
    while same < len(text) and at + same < end and peek8(at + same) == text[same]:
        same += 1
    return same == len(text)


@kernel
def find_text(at: int, end: int, text: np.ndarray) -> int:
    while True:
        at = find(at, end, text[0], text[0], text[0])
        if at == end or len(text) == 1 or starts_with(at, end, text):
            return at
        at += 1


@kernel
def without_padding(separator: np.ndarray) -> tuple[np.ndarray, bool]:
    """A separator such as ", " stands for its mark and any spaces after it, also none."""
    padded = len(separator) > 1 and separator[-1] == SPACE and separator[-2] != SPACE
    return separator[: len(separator) - padded], padded


@kernel
def closing_quote(at: int, end: int, escape: int) -> int:
    """The first quote from `at` that is neither doubled nor escaped, or `end`."""
    while True:
        at = find(at, end, QUOTE, escape, escape)
        if at == end or (peek8(at) == QUOTE and (at + 1 == end or peek8(at + 1) != QUOTE)):
            return at
        at += 2


@kernel
def is_plainly_quoted(at: int, end: int, separator: int, escape: int) -> bool:
    """Whether a line's quotes only surround whole cells, with no quote, escape or separator inside them."""
    inside, follows_separator, follows_quote = 0, 1, 0
    for block in range(at, end + 1, 64):
        quotes, separators = matches64(block, QUOTE), matches64(block, separator)
        escapes, within = 0 if escape == QUOTE else matches64(block, escape), -1
        if end - block < 64:  # The line's end closes its last cell.
            within = ~(-1 << (end - block))
            quotes, separators = quotes & within, separators & within | 1 << (end - block)
        # A bit is set from each opening quote up to the closing one.
        quoted = quotes
        for step in range(6):
            quoted ^= quoted << (1 << step)
        quoted ^= inside
        opening, closing = quotes & quoted, quotes & ~quoted
        if opening & ~(separators << 1 | follows_separator) or (closing << 1 | follows_quote) & ~separators:
            return False
        if separators & quoted or escapes & within:
            return False
        inside, follows_separator, follows_quote = quoted >> 63, separators >> 63 & 1, closing >> 63 & 1
    return True


@kernel
def skip_blanks(at: int, end: int) -> int:
    while at < end and (peek8(at) == SPACE or peek8(at) == TAB):
        at += 1
    return at
