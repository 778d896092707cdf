"""`k_core`: the rows that go, since one of their keys has too few rows, or has once others have gone."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.core.compiled import kernel
from recprep.transforms.core.distinct import number_integers
from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.sweep import Answers
from recprep.transforms.rows.events import OUTSIDE_CORE

MAX_ROWS = 200_000_000
"""One task holds them all, at about 20 bytes for each key."""


def core_records(keys: Mapping[str, pa.Array], positions: np.ndarray) -> pa.RecordBatch:
    """One task sees all the keys' fingerprints, so they stay in the order of the rows and are never sorted."""
    return pa.record_batch({**keys, ORDER: arrow.from_numbers(positions)})


def outside_core(least: Mapping[str, int], batches: Iterable[pa.RecordBatch]) -> Answers:
    """Only the rows that go are looked at again, so a long chain takes no more than its rows."""
    records = pa.Table.from_batches(batches)
    codes, needed = np.empty((len(least), len(records)), np.int32), np.empty(0, np.int32)
    for at, (name, count) in enumerate(least.items()):
        numbers, firsts = number_integers(records[name].to_numpy())
        np.add(numbers, len(needed), out=codes[at])
        needed = np.append(needed, np.full(len(firsts), min(count, MAX_ROWS + 1), np.int32))
    is_gone = np.zeros(len(records), bool)
    _drop(codes, needed, np.full_like(needed, -1), np.empty_like(codes), np.empty((len(needed), 2), np.int32), is_gone)
    return Answers(records[ORDER].to_numpy(), {OUTSIDE_CORE: pa.array(is_gone)}, is_gone)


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
