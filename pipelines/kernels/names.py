"""Looks up the keys of a row among the wanted names, inside kernels."""

from collections.abc import Sequence

import google_crc32c
import numpy as np

from recprep.pipelines.kernels.checksum import crc32c
from recprep.transforms.core.memory import address, kernel, peek8, peek64


class Names:
    """`find_name(at, size, *names.table)` is the index of a name, or -1."""

    def __init__(self, names: Sequence[str]) -> None:
        encoded = [name.encode() for name in names]
        self._text = np.frombuffer(b"".join(encoded) + b"\0", np.uint8)
        bounds = address(self._text) + np.cumsum([0, *map(len, encoded)])
        slots = np.full(4 << len(names).bit_length(), -1, np.int64)
        for number, name in enumerate(encoded):
            slot = google_crc32c.value(name) % len(slots)
            while slots[slot] >= 0:
                slot = (slot + 1) % len(slots)
            slots[slot] = number
        self.table = slots, bounds


@kernel
def find_name(at: int, size: int, slots: np.ndarray, bounds: np.ndarray) -> int:
    slot = crc32c(at, size) & (len(slots) - 1)
    while slots[slot] >= 0:
        name = bounds[slots[slot]]
        if bounds[slots[slot] + 1] - name == size:
            same = 0
            while same + 8 <= size and peek64(at + same) == peek64(name + same):
                same += 8
            while same < size and peek8(at + same) == peek8(name + same):
                same += 1
            if same == size:
                return slots[slot]
        slot = (slot + 1) & (len(slots) - 1)
    return -1
