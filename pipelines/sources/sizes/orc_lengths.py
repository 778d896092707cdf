"""The largest number in a stream of ORC's second run-length encoding, which holds the lengths of texts and lists."""

import numpy as np

from recprep.pipelines.sources.sizes.bits import byte_at, varint
from recprep.transforms.core.compiled import kernel

_REPEAT, _DIRECT, _PATCHED = 0, 1, 2
_ABSURD = 1 << 40
"""Stands for any larger or negative length, which only damage gives."""
_WIDTHS = np.array([*range(1, 25), 26, 28, 30, 32, 40, 48, 56, 64])


@kernel
def _number(data: np.ndarray, bit: int, width: int) -> int:
    """The highest bit comes first."""
    value = 0
    for at in range(bit, min(bit + width, 8 * len(data))):
        value = min(value << 1 | byte_at(data, at >> 3) >> 7 - (at & 7) & 1, _ABSURD)
    return value


@kernel
def longest(data: np.ndarray) -> int:
    """In a run with patches, the result lacks the lowest bits."""
    at = most = 0
    while at < len(data):
        kind, code, count = _number(data, 8 * at, 2), _number(data, 8 * at + 2, 5), _number(data, 8 * at + 7, 9) + 1
        width = _WIDTHS[code]
        if kind == _REPEAT:
            size = (code >> 2) + 1
            most, at = max(most, _number(data, 8 * at + 8, 8 * size)), at + 1 + size
        elif kind == _DIRECT:
            for index in range(count):
                most = max(most, _number(data, 8 * at + 16 + index * width, width))
            at += 2 + (count * width + 7) // 8
        elif kind == _PATCHED:
            base_size, patch_width = _number(data, 8 * at + 16, 3) + 1, _WIDTHS[_number(data, 8 * at + 19, 5)]
            gap_width, patches = _number(data, 8 * at + 24, 3) + 1, _number(data, 8 * at + 27, 5)
            base = _number(data, 8 * at + 32, 8 * base_size)
            at += 4 + base_size
            for index in range(count):
                most = max(most, base + _number(data, 8 * at + index * width, width))
            at += (count * width + 7) // 8
            pair = 64
            for index in range(len(_WIDTHS)):
                if gap_width + patch_width <= _WIDTHS[index] < pair:
                    pair = _WIDTHS[index]
            for index in range(1, patches + 1):
                patch = _number(data, 8 * at + index * pair - patch_width, patch_width)
                most = max(most, base + int(min(patch * 2.0**width, _ABSURD)))
            at += (patches * pair + 7) // 8
        else:  # Each number is above the one before, or each is below it.
            first, at = varint(data, at + 2)
            step, at = varint(data, at)
            rise = min(step + 1 >> 1, _ABSURD) * (1 if code else count - 1)
            for index in range(count - 2 if code else 0):
                rise += _number(data, 8 * at + index * width, width)
            last = first - rise if step & 1 else first + rise
            most = max(most, first, last if last >= 0 else _ABSURD)
            at += (max(count - 2, 0) * width + 7) // 8 if code else 0
    return most
