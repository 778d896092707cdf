"""`k_core`: the rows that go, since one of their keys has too few rows, or has once others have gone."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.maths.fingerprints import fingerprints
from recprep.transforms.keyed.records import POSITION
from recprep.transforms.keyed.sorting import stable_order
from recprep.transforms.keyed.sweep import Answers
from recprep.transforms.rows.events import OUTSIDE_CORE

MAX_ROWS = 200_000_000
"""One task holds them all, at about 30 bytes for each key."""


class _Key:
    """The rows of each value of one field, and how many of them are left."""

    def __init__(self, tokens: np.ndarray, least: int) -> None:
        numbered = pa.array(tokens).dictionary_encode()
        self._codes, self._least = numbered.indices.to_numpy(), least
        self._sizes = np.bincount(self._codes)
        self._left, self._starts = self._sizes.copy(), np.cumsum(self._sizes) - self._sizes
        self._rows = stable_order(self._codes.astype(np.int64))

    def too_rare(self) -> np.ndarray:
        return self._rows_of(np.flatnonzero(self._sizes < self._least))

    def lose(self, rows: np.ndarray) -> np.ndarray:
        """Gives the rows of the values that have too few from now on."""
        codes, counts = np.unique(self._codes[rows], return_counts=True)
        had_enough = self._left[codes] >= self._least
        self._left[codes] -= counts
        return self._rows_of(codes[had_enough & (self._left[codes] < self._least)])

    def _rows_of(self, codes: np.ndarray) -> np.ndarray:
        return self._rows[NumPyMaths.ranges(self._starts[codes], self._sizes[codes])]


def outside_core(least: Mapping[str, int], batches: Iterable[pa.RecordBatch]) -> Answers:
    """Each step looks only at the rows that the one before has dropped, so a long chain takes no more than its rows."""
    parts: dict[str, list[np.ndarray]] = {name: [] for name in (POSITION, *least)}
    for batch in batches:
        for name, some in parts.items():
            is_text = batch[name].type == pa.large_binary()
            some.append(fingerprints(batch[name]) if is_text else arrow.numbers(batch[name]).astype(np.int64))
    positions = np.concatenate(parts[POSITION])
    keys = [_Key(np.concatenate(parts.pop(name)), count) for name, count in least.items()]
    is_gone, going = np.zeros(len(positions), bool), np.concatenate([key.too_rare() for key in keys])
    while len(going := np.unique(going[~is_gone[going]])):
        is_gone[going] = True
        going = np.concatenate([key.lose(going) for key in keys])
    return Answers(positions, {OUTSIDE_CORE: pa.array(is_gone)}, is_gone)
