"""A TFRecord is its length (8 bytes), the length's checksum (4), the payload, and the payload's checksum (4)."""

from collections.abc import Sequence

import numpy as np

from recprep.pipelines.kernels.checksum import masked_crc32c
from recprep.transforms.core.memory import address, kernel, peek32, peek64, poke32, poke64

HEADER = 12
OVERHEAD = 16
MAX_RECORD_BYTES = 128 << 20

FINE, BAD_HEADER, TOO_LARGE = range(3)
START, SIZE, INTACT = range(3)


@kernel
def is_header(at: int) -> bool:
    return masked_crc32c(at, 8) == peek32(at + 8)


@kernel
def find_records(base: int, position: int, end: int, found: np.ndarray) -> tuple[int, int, int]:
    """Fills rows of `found` with the payload's `START` and `SIZE`, and `INTACT`, for each whole record from `position`.

    Returns the number of records, the position after them, and whether the header there is `FINE`.
    """
    count = 0
    while count < len(found) and end - position >= HEADER:
        if not is_header(base + position):
            return count, position, BAD_HEADER
        size = peek64(base + position)
        if not 0 <= size <= MAX_RECORD_BYTES:
            return count, position, TOO_LARGE
        if end - position < size + OVERHEAD:
            break
        start = position + HEADER
        found[count, START] = start
        found[count, SIZE] = size
        found[count, INTACT] = masked_crc32c(base + start, size) == peek32(base + start + size)
        count += 1
        position += size + OVERHEAD
    return count, position, FINE


@kernel
def skip_records(base: int, end: int) -> tuple[int, int]:
    """Hops over headers without touching payloads. Returns their number and the next position, which may pass `end`."""
    count = position = 0
    while end - position >= HEADER and is_header(base + position):
        size = peek64(base + position)
        if not 0 <= size <= MAX_RECORD_BYTES:
            break
        count += 1
        position += size + OVERHEAD
    return count, position


@kernel
def count_headers(base: int, end: int) -> int:
    """Looks for headers at every byte, to tell how many records lie behind damage."""
    count = 0
    for at in range(base, base + end - HEADER + 1):
        count += peek32(at + 4) == 0 and is_header(at)
    return count


@kernel
def seal(at: int, size: int) -> None:
    """Writes the framing around the `size` bytes of payload at `at + HEADER`."""
    poke64(at, size)
    poke32(at + 8, masked_crc32c(at, 8))
    poke32(at + HEADER + size, masked_crc32c(at + HEADER, size))


def frame(parts: Sequence[np.ndarray]) -> np.ndarray:
    """One record whose payload is the uint8 `parts` end to end."""
    record = np.concatenate([np.empty(HEADER, np.uint8), *parts, np.empty(OVERHEAD - HEADER, np.uint8)])
    seal(address(record), len(record) - OVERHEAD)
    return record
