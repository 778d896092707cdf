"""Putting records in order of key, then time, so that what a row sees is one range of them."""

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.core.compiled import kernel
from recprep.transforms.keyed.records import END_OF_TIME, KEY, POSITION, TIME_BITS, hashes_of, times_of

MAX_KEYS = 2 ** (64 - TIME_BITS)


class RepeatedKey(Exception):
    """Its arguments: a side that must have each key once, and the positions of two of its rows with one key."""


class Grouped:
    """Records by key, and within a key in the order that they came in, which must be that of time."""

    def __init__(self, records: pa.RecordBatch, order: np.ndarray, codes: np.ndarray) -> None:
        self.records, self.order = records, order
        self.codes = codes
        """The keys, numbered in ascending order."""
        self.times = times_of(records)[order]
        self._stamps: np.ndarray | None = None
        self._columns: dict[str, pa.Array] = {}

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, name: str) -> pa.Array:
        if name not in self._columns:
            self._columns[name] = arrow.take(self.records[name], self.order)
        return self._columns[name]

    def before(self, codes: np.ndarray, times: np.ndarray, offset: int = 0) -> np.ndarray:
        """For each ascending pair, the place that a record of that key and time would take, before its ties.

        `offset` is added to each time.
        """
        if self._stamps is None:
            self._stamps = _stamps(self.codes, self.times, 0)
        places = np.empty(len(codes), np.int64)
        asked, half = _stamps(codes, times, offset), len(codes) // 2
        _walk(self._stamps, asked, int(self._stamps.searchsorted(asked[half])) if half else 0, places)
        return places

    def firsts(self) -> np.ndarray:
        """True for each key's first record."""
        return np.diff(self.codes, prepend=-1) != 0

    def refuse_repeats(self, side: str) -> None:
        if len(again := np.flatnonzero(~self.firsts())):
            raise RepeatedKey(side, *self[POSITION][again[0] - 1 : again[0] + 1].to_pylist())

    def next_times(self) -> np.ndarray:
        """The next later time of a record of the same key, or `END_OF_TIME`."""
        firsts = self.firsts()
        is_new = firsts | (np.diff(self.times, prepend=-1) != 0)
        of_instants = np.where(np.roll(firsts[is_new], -1), END_OF_TIME, np.roll(self.times[is_new], -1))
        return of_instants[np.cumsum(is_new) - 1]


def _stamps(codes: np.ndarray, times: np.ndarray, offset: int) -> np.ndarray:
    if len(codes) and codes[-1] >= MAX_KEYS:
        raise OverflowError(f"at most {MAX_KEYS:,} keys can be searched at once")
    stamps = np.empty(len(codes), np.uint64)
    _stamp(codes, times, offset, stamps)
    return stamps


@kernel
def _stamp(codes: np.ndarray, times: np.ndarray, offset: int, stamps: np.ndarray) -> None:
    for row in range(len(codes)):
        stamps[row] = codes[row] << TIME_BITS | min(max(times[row] + offset, 0), END_OF_TIME)


def group(*sides: pa.RecordBatch) -> list[Grouped]:
    """Groups several batches of records, with the same code for the same key in all."""
    hashes = np.concatenate([hashes_of(side) for side in sides])
    codes, firsts = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int64)
    bits = (2 * len(hashes) + 1).bit_length()
    count = _number(hashes, np.uint64(64 - bits), np.full(1 << bits, -1, np.int32), codes, firsts)
    if sides[0][KEY].type != pa.int64():
        keys = pa.concat_arrays([side[KEY] for side in sides])
        if not arrow.take(keys, firsts[codes]).equals(keys):  # Two keys have one hash.
            codes, count = keys.dictionary_encode().indices.to_numpy().astype(np.int64), len(keys)
    grouped = []
    for side, own in zip(sides, np.split(codes, np.cumsum([len(side) for side in sides[:-1]], dtype=int)), strict=True):
        order = np.empty(len(own), np.int64)
        _order_by_code(own, np.zeros(count + 1, np.int64), order)
        grouped.append(Grouped(side, order, own[order]))
    return grouped


@kernel
def _number(hashes: np.ndarray, shift: np.uint64, slots: np.ndarray, codes: np.ndarray, firsts: np.ndarray) -> int:
    """Numbers the distinct hashes in the order in which they first appear. Returns how many there are."""
    count = 0
    for row in range(len(hashes)):
        slot = np.int64(hashes[row] >> shift)
        while slots[slot] >= 0 and hashes[firsts[slots[slot]]] != hashes[row]:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], firsts[count] = count, row
            count += 1
        codes[row] = slots[slot]
    return count


@kernel
def _order_by_code(codes: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    for code in codes:
        starts[code + 1] += 1
    for code in range(1, len(starts)):
        starts[code] += starts[code - 1]
    for row in range(len(codes)):
        order[starts[codes[row]]] = row
        starts[codes[row]] += 1


@kernel
def _walk(ordered: np.ndarray, values: np.ndarray, later_place: int, places: np.ndarray) -> None:
    """`np.searchsorted` for values that are in order themselves. `later_place` is that of the middle one."""
    half = len(values) // 2
    place = row = 0
    later_row = half
    # Two walks at once, since each step waits for the one before it. Neither has a branch to mispredict.
    while row < half and later_row < len(values) and max(place, later_place) < len(ordered):
        passed, later_passed = int(ordered[place] < values[row]), int(ordered[later_place] < values[later_row])
        places[row], places[later_row] = place, later_place
        place, row = place + passed, row + 1 - passed
        later_place, later_row = later_place + later_passed, later_row + 1 - later_passed
    _walk_on(ordered, values[:half], places, place, row)
    _walk_on(ordered, values, places, later_place, later_row)


@kernel
def _walk_on(ordered: np.ndarray, values: np.ndarray, places: np.ndarray, place: int, first: int) -> None:
    for row in range(first, len(values)):
        while place < len(ordered) and ordered[place] < values[row]:
            place += 1
        places[row] = place
