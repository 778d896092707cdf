"""Finding keys in a table that every worker holds, whole or as a bit for each key."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.transforms.core.maths.hash_table import HashTable
from recprep.transforms.core.memory import kernel, peek8, peek64
from recprep.transforms.keyed.records import KEY, hashes_of, numbers_of

_BITS_A_KEY = 12


class KeyIndex:
    """A hash table that is built once. Arrow's `index_in` would build one for every chunk of rows."""

    def __init__(self, records: pa.RecordBatch) -> None:
        self._keys = records[KEY]
        self._rows = HashTable(numbers_of(records).view(np.int64), np.arange(len(records)), default=-1)

    def find(self, asking: pa.RecordBatch) -> np.ndarray:
        """The row of the records with each key, or -1."""
        found = self._rows.find(numbers_of(asking).view(np.int64))
        if self._keys.type != pa.int64():
            is_other = np.zeros(len(found), bool)
            _mark_others(*_places_of(self._keys), *_places_of(asking[KEY]), found, is_other)
            if len(others := np.flatnonzero(is_other)):  # Their hash is another key's.
                found[others] = pc.index_in(asking[KEY].take(others), self._keys).fill_null(-1)
        return found


def _places_of(texts: pa.Array) -> tuple[int, int]:
    """The addresses of their bytes and of their offsets."""
    _, offsets, data = texts.buffers()
    return data.address if data else 0, offsets.address + 8 * texts.offset if offsets else 0


@kernel
def _mark_others(
    keys: int, key_offsets: int, asked: int, offsets: int, found: np.ndarray, is_other: np.ndarray
) -> None:
    """Marks the texts that differ from the keys which were `found` for them."""
    for row in range(len(found)):
        if found[row] >= 0:
            ours, theirs = peek64(key_offsets + 8 * found[row]), peek64(offsets + 8 * row)
            size = peek64(offsets + 8 * row + 8) - theirs
            different = (peek64(key_offsets + 8 * found[row] + 8) - ours) ^ size
            for at in range(0 if different else size):
                different |= peek8(keys + ours + at) ^ peek8(asked + theirs + at)
            is_other[row] = different != 0


class KeyFilter:
    """Tells most of the keys that a table lacks from those that it has."""

    def __init__(self, batches: Iterable[pa.RecordBatch], rows: int) -> None:
        bits = (_BITS_A_KEY * (rows + 1)).bit_length()
        self._shift, self._bytes = np.uint64(64 - bits), np.zeros(1 << bits - 3, np.uint8)
        for records in batches:
            np.bitwise_or.at(self._bytes, *self._places(records))

    def may_have(self, records: pa.RecordBatch) -> np.ndarray:
        places, bits = self._places(records)
        return np.flatnonzero(self._bytes[places] & bits != 0)

    def _places(self, records: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        slots = (hashes_of(records) >> self._shift).view(np.int64)
        return slots >> 3, np.uint8(1) << (slots.astype(np.uint8) & 7)
