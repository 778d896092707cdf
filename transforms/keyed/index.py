"""Finding keys in a table that every worker holds, whole or as a bit for each key."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.transforms.core import arrow
from recprep.transforms.core.maths.hash_table import HashTable
from recprep.transforms.keyed.measures import flags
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
            same = pc.equal(self._keys.take(arrow.from_numbers(found, found < 0)), asking[KEY]).fill_null(True)
            if len(others := np.flatnonzero(~flags(same))):  # Their hash is another key's.
                found[others] = pc.index_in(asking[KEY].take(others), self._keys).fill_null(-1)
        return found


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
