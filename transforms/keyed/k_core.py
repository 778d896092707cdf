"""`k_core`: the rows that go, since one of their keys has too few rows, or has once others have gone."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.core.compiled import kernel
from recprep.transforms.core.maths.hash_table import Numbering
from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.sweep import Answers
from recprep.transforms.rows.events import OUTSIDE_CORE

MAX_ROWS = 200_000_000
"""One task holds them all, at about 10 bytes a row, and 8 more for each key."""


def core_records(keys: Mapping[str, pa.Array], positions: np.ndarray) -> pa.RecordBatch:
    """One task sees all the keys' fingerprints, so they stay in the order of the rows and are never sorted."""
    return pa.record_batch({**keys, ORDER: arrow.from_numbers(positions)})


def outside_core(least: Mapping[str, int], rows: int, batches: Iterable[pa.RecordBatch]) -> Answers:
    """Only the rows that go are looked at again, so a long chain takes no more than its rows."""
    numberings = {name: Numbering() for name in least}
    codes, positions, start = np.empty((len(least), rows), np.int32), np.empty(rows, np.int64), 0
    for records in batches:
        own = slice(start, start + len(records))
        for at, (name, numbering) in enumerate(numberings.items()):
            codes[at, own] = numbering.of(arrow.numbers(records[name]))
        positions[own], start = arrow.numbers(records[ORDER]), own.stop
    assert start == rows, "the kernel trusts every code"
    counts = [numbering.count for numbering in numberings.values()]
    codes += np.cumsum([0, *counts[:-1]], dtype=np.int32)[:, None]
    needed = np.array([min(count, MAX_ROWS + 1) for count in least.values()], np.int32).repeat(counts)
    is_gone = np.zeros(rows, bool)
    _drop(codes, needed, np.full_like(needed, -1), np.empty_like(codes), np.empty((len(needed), 2), np.int32), is_gone)
    return Answers(positions, {OUTSIDE_CORE: arrow.from_numbers(is_gone)}, is_gone)


@kernel
def _drop(
    codes: np.ndarray,
    lacking: np.ndarray,
    last: np.ndarray,
    earlier: np.ndarray,
    going: np.ndarray,
    is_gone: np.ndarray,
) -> None:
    """`codes` is `[keys, rows]`, and `lacking` begins as the rows that each code needs.

    `last` and `earlier` link the rows of a code. `going` is a stack of the codes that lack rows, each with its key.
    """
    keys, rows = codes.shape
    waiting = 0
    for key in range(keys):
        for row in range(rows):
            code = codes[key, row]
            earlier[key, row], last[code] = last[code], row
            lacking[code] -= 1
        for row in range(rows):
            if earlier[key, row] < 0 and lacking[codes[key, row]] > 0:
                going[waiting, 0], going[waiting, 1] = codes[key, row], key
                waiting += 1
    while waiting:
        waiting -= 1
        row, own_key = last[going[waiting, 0]], going[waiting, 1]
        while row >= 0:
            for key in range(0 if is_gone[row] else keys):
                lacking[codes[key, row]] += 1
                if lacking[codes[key, row]] == 1:
                    going[waiting, 0], going[waiting, 1] = codes[key, row], key
                    waiting += 1
            is_gone[row] = True
            row = earlier[own_key, row]
