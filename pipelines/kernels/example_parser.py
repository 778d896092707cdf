"""Parses `tf.train.Example`s in two steps: index every row, then decode only the rows and values that are wanted."""

from collections.abc import Sequence

import numpy as np

from recprep.pipelines.kernels.names import Names, find_name
from recprep.pipelines.kernels.wire import (
    BYTES_LIST,
    DELIMITED,
    FIXED32,
    FLOAT_LIST,
    INT64_LIST,
    VARINT,
    read_field,
    read_varint,
)
from recprep.transforms.core.memory import (
    address,
    copy,
    count_ones,
    high_bits32,
    kernel,
    peek8,
    peek32,
    peek64,
    poke32,
    prefetch,
)

KIND, COUNT, START, STOP = range(4)
"""What the index holds for each name and row. `KIND` is 0 where the feature is absent."""

_FIRST, _SECOND = 8 + DELIMITED, 16 + DELIMITED
CONTEXT, FEATURE_LIST = _FIRST, _SECOND
_MORE = ~0x7F7F7F7F7F7F7F7F  # In each byte of a varint, the bit that calls for another.


class ExampleIndexer:
    """Finds the named features in serialized examples."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._count = Names(names), len(names)

    def index(self, buffer: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the index, `[names, rows, 4]`, and whether each row is well-formed."""
        # Columns that lie a power of two apart would share a few lines of the CPU's cache.
        index = np.zeros((self._count, len(starts) | 4, 4), np.int32)
        well_formed = np.empty(len(starts), bool)
        _index_rows(address(buffer), starts, sizes, *self._names.table, index, well_formed)
        return index[:, : len(starts)], well_formed


@kernel
def _count_varints(at: int, end: int) -> int:
    count = 0
    for position in range(at, end - 7, 8):
        count += count_ones(~peek64(position) >> 7 & 0x0101010101010101)
    for position in range(end - (end - at) % 8, end):
        count += peek8(position) < 0x80
    return count


@kernel
def _has_overlong_varint(at: int, end: int) -> bool:
    """Whether ten bytes in a row call for another."""
    found = 0
    if end - at < 32:
        for position in range(at, end - 9):
            found |= peek64(position) & peek64(position + 2) & _MORE == _MORE
    else:
        for position in range(at, end - 9, 32 - 9):
            more = high_bits32(min(position, end - 32))
            for shift in (1, 2, 4, 2):
                more &= more >> shift
            found |= more
    return found != 0


@kernel
def _count_values(kind: int, at: int, end: int) -> int:
    """The values in a list message, packed or not; -1 if it is malformed."""
    count = 0
    while at < end:
        tag, start, at = read_field(at, end)
        if at > end:
            return -1
        if tag == (_FIRST if kind == BYTES_LIST else 8 + FIXED32 if kind == FLOAT_LIST else 8 + VARINT):
            count += 1
        elif tag == _FIRST and kind == FLOAT_LIST and (at - start) % 4 == 0:
            count += (at - start) // 4
        elif tag == _FIRST and kind == INT64_LIST and (at == start or peek8(at - 1) < 0x80):
            values = _count_varints(start, at)
            if at - start - values >= 10 and _has_overlong_varint(start, at):
                return -1
            count += values
        else:
            return -1
    return count


@kernel
def _read_entry(at: int, end: int, slots: np.ndarray, bounds: np.ndarray) -> tuple[int, int, int]:
    """The number of a map entry's name (-1 if it is unwanted, -2 if the entry is malformed), and its value's bounds."""
    name = name_end = value = value_end = at
    while at < end:
        tag, start, at = read_field(at, end)
        if tag == _FIRST:
            name, name_end = start, at
        elif tag == _SECOND:
            if value < value_end:  # Protobuf would merge the two, so the last alone is not the value.
                return -2, 0, 0
            value, value_end = start, at
    if at > end:
        return -2, 0, 0
    return find_name(name, name_end - name, slots, bounds), value, value_end


@kernel
def _index_feature(base: int, at: int, end: int, index: np.ndarray, number: int, row: int) -> bool:
    kind = count = 0
    start = stop = base
    if at < end:
        tag, start, stop = read_field(at, end)
        kind = tag >> 3
        if stop != end or tag & 7 != DELIMITED or kind > INT64_LIST:
            return False
        count = _count_values(kind, start, stop)
    index[number, row, KIND] = kind
    index[number, row, COUNT] = count
    index[number, row, START] = start - base
    index[number, row, STOP] = stop - base
    return count >= 0


@kernel
def _index_rows(
    base: int,
    starts: np.ndarray,
    sizes: np.ndarray,
    slots: np.ndarray,
    bounds: np.ndarray,
    index: np.ndarray,
    well_formed: np.ndarray,
) -> None:
    for row in range(len(starts)):
        at = base + starts[row]
        end = at + sizes[row]
        fine = True
        while fine and at < end:
            tag, entry, at = read_field(at, end)
            fine = at <= end and tag == _FIRST
            while fine and entry < at:
                tag, start, entry = read_field(entry, at)
                fine = entry <= at and tag == _FIRST
                if fine:  # As in protobuf, the last entry for a name wins.
                    number, start, stop = _read_entry(start, entry, slots, bounds)
                    fine = number == -1 or (number >= 0 and _index_feature(base, start, stop, index, number, row))
        well_formed[row] = fine


@kernel
def index_sequences(
    base: int,
    starts: np.ndarray,
    sizes: np.ndarray,
    slots: np.ndarray,
    bounds: np.ndarray,
    index: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Finds the names in `SequenceExample`s: `KIND` is `CONTEXT` or `FEATURE_LIST`, and `COUNT` counts steps.

    `steps` gets the fewest and the most steps in any list of each record: -1 without lists, -2 if it is malformed.
    """
    for row in range(len(starts)):
        at, end, fewest, most, fine = base + starts[row], base + starts[row] + sizes[row], -1, -1, True
        while fine and at < end:
            part, entry, at = read_field(at, end)
            fine = at <= end and part in (CONTEXT, FEATURE_LIST)
            while fine and entry < at:
                tag, start, entry = read_field(entry, at)
                number, start, stop = _read_entry(start, entry, slots, bounds) if entry <= at else (-2, 0, 0)
                count = 1 if part == CONTEXT else _count_values(BYTES_LIST, start, stop)  # Steps lie as strings do.
                fine = tag == _FIRST and number >= -1 and count >= 0
                if part == FEATURE_LIST:
                    fewest, most = count if fewest < 0 else min(fewest, count), max(most, count)
                if fine and number >= 0 and part >= index[number, row, KIND]:
                    index[number, row, KIND], index[number, row, COUNT] = part, count
                    index[number, row, START], index[number, row, STOP] = start - base, stop - base
        steps[0, row], steps[1, row] = (fewest, most) if fine else (-2, -2)


@kernel
def index_steps(base: int, found: np.ndarray, index: np.ndarray) -> None:
    """Fills `index[0]` for each step that `index_sequences` found of one name. A malformed one has the `KIND` -1."""
    step = 0
    for row in range(len(found)):
        start = at = base + found[row, START]
        stop = end = base + found[row, STOP]
        for _ in range(found[row, COUNT]):
            if found[row, KIND] == FEATURE_LIST:
                _, start, stop = read_field(at, end)
                at = stop
            if not _index_feature(base, start, stop, index, 0, step):
                index[0, step, KIND] = -1
            step += 1


@kernel
def _values_of(base: int, index: np.ndarray, row: int) -> tuple[int, int]:
    """Also starts to fetch a later row's, which lie too far apart for the CPU to foresee."""
    prefetch(base + index[np.uint64(min(row + 24, len(index) - 1)), START])
    return base + index[row, START], base + index[row, STOP]


# Each decoder writes row `i`'s leading values to `splits[i]:splits[i + 1]` of its output, and zeros where it has none.


@kernel
def decode_floats(base: int, index: np.ndarray, splits: np.ndarray, out: int) -> None:
    for row in range(len(index)):
        at, end = _values_of(base, index, row)
        position, left = out + 4 * splits[row], 4 * (splits[row + 1] - splits[row])
        while at < end and left:
            _, start, at = read_field(at, end)
            size = min(at - start, left)
            if size == 4:
                poke32(position, peek32(start))
            else:
                copy(position, start, size)
            position, left = position + size, left - size
        for zero in range(position, position + left, 4):
            poke32(zero, 0)


@kernel
def decode_ints(base: int, index: np.ndarray, splits: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(index)):
        at, end = _values_of(base, index, row)
        position, stop = splits[row], splits[row + 1]
        while at < end and position < stop:
            _, start, at = read_field(at, end)
            while start < at and position < stop:
                out[position], start = read_varint(start, at)
                position += 1
        for zero in range(position, stop):
            out[zero] = 0


@kernel
def decode_bytes(base: int, index: np.ndarray, splits: np.ndarray, bounds: np.ndarray, out: int) -> None:
    bounds[0] = size = 0
    for row in range(len(index)):
        at, end = _values_of(base, index, row)
        for position in range(splits[row], splits[row + 1]):
            if at < end:
                _, start, at = read_field(at, end)
                copy(out + size, start, at - start)
                size += at - start
            bounds[position + 1] = size
