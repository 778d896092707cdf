"""Boundaries of equally full buckets, for each column. Absent and non-finite values never enter them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from recprep.transforms.analyzers.base import NumericAnalyzer, as_table
from recprep.transforms.core.coded import AnyColumn, decoded

_BLOCK_VALUES, _FEWEST_ROWS = 1 << 16, 4096
_POINTS_A_BUCKET = 200  # Twenty rounds of thinning move a boundary by at most a twentieth of a bucket.


class Quantiles(NumericAnalyzer):
    """The state is `[3, points]`: column, value and how many values the point stands for, sorted by the first two.

    Rows are taken in blocks of a fixed size, so the result does not depend on how they were batched.
    """

    _waiting: np.ndarray | None = None
    _levels: tuple[np.ndarray | None, ...] = ()

    @classmethod
    def have_spread(cls, statistics: Mapping[str, Any]) -> list[bool]:
        return list(map(bool, statistics["boundaries"]))

    def add(self, column: AnyColumn) -> None:
        values, absent = as_table(decoded(column))
        values = np.where(np.isfinite(values) & ~absent, values, np.nan)
        values = values if self._waiting is None else np.concatenate([self._waiting, values])
        block = max(_BLOCK_VALUES // values.shape[1], _FEWEST_ROWS)
        while len(values) >= block:
            self._levels, values = self._carry(self._levels, self._of_block(values[:block])), values[block:]
        self._waiting = values.copy()

    def state(self) -> np.ndarray:
        assert self._waiting is not None, "nothing was added"
        return self._join([self._of_block(self._waiting), *self._levels])

    def merge_states(self, states: Sequence[np.ndarray]) -> np.ndarray:
        levels: tuple[np.ndarray | None, ...] = ()
        for state in states:
            levels = self._carry(levels, state)
        return self._join(levels)

    def statistics(self, state: np.ndarray) -> dict[str, Any]:
        buckets, whole = self.options.quantiles, self.dtype != "float32"
        return {"boundaries": [boundaries(values, weights, buckets, whole) for values, weights in _columns(state)]}

    def _carry(self, levels: tuple[np.ndarray | None, ...], state: np.ndarray) -> tuple[np.ndarray | None, ...]:
        """Joins only states of like size, as a binary counter adds, so a value is thinned a few times at most."""
        if not levels or levels[0] is None:
            return state, *levels[1:]
        return None, *self._carry(levels[1:], self._join([levels[0], state]))

    def _of_block(self, values: np.ndarray) -> np.ndarray:
        return self._pack([np.unique(column[~np.isnan(column)], return_counts=True) for column in values.T])

    def _join(self, states: Sequence[np.ndarray | None]) -> np.ndarray:
        columns = []
        for parts in zip(*(_columns(state) for state in states if state is not None), strict=True):
            values, weights = np.concatenate(parts, axis=1)
            distinct, which = np.unique(values, return_inverse=True)
            columns.append((distinct, np.bincount(which, weights)))
        return self._pack(columns)

    def _pack(self, columns: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        parts, most = list[Any](), max(_POINTS_A_BUCKET * self.options.quantiles, 2048)
        for number, (values, weights) in enumerate(columns):
            if len(values) > most:
                step = weights.sum() / most
                kept, counts = np.unique(
                    weights.cumsum().searchsorted((np.arange(most) + 0.5) * step), return_counts=True
                )
                values, weights = values[kept], counts * step
            # A point of no weight opens each column, so that one with no values is there too.
            parts += [[[number], [-np.inf], [0]], [np.full(len(values), number), values, weights]]
        return np.concatenate(parts, axis=1, dtype=np.float64)


def _columns(state: np.ndarray) -> list[np.ndarray]:
    return [state[1:, start + 1 : stop] for start, stop in pairwise([*np.flatnonzero(state[2] == 0), state.shape[1]])]


def boundaries(values: np.ndarray, weights: np.ndarray, buckets: int, whole: bool) -> list[float]:
    """A value that fills a bucket by itself has its own, and the rest share the others evenly.

    >>> boundaries(np.arange(10.0), np.array([81.0] + [1.0] * 9), 4, whole=True)
    [1.0, 4.0, 7.0]
    """
    heavy = np.zeros(len(values), bool)
    while (more := ~heavy & (weights * (buckets - heavy.sum()) >= weights[~heavy].sum() * (1 - 1e-9))).any():
        heavy |= more
    edges = np.union1d([0, len(values)], np.flatnonzero(heavy)[:, None] + [0, 1])
    stretches = [(start, stop) for start, stop in pairwise(edges.tolist()) if not heavy[start]]
    before = np.append(0, weights.cumsum())
    sizes = np.array([before[stop] - before[start] for start, stop in stretches])
    shares = np.zeros(len(stretches), int)
    for _ in range(buckets - heavy.sum() if stretches else 0):  # One each, the largest first; then to the fullest.
        shares[np.argmax(sizes / np.maximum(shares, 1e-30))] += 1
    starts = set(np.flatnonzero(heavy).tolist())
    for (start, _), size, share in zip(stretches, sizes, shares, strict=True):
        ranks = before[start] + size * np.arange(share) / max(share, 1)
        starts.update((before[:-1] + weights / 2).searchsorted(ranks).tolist())
    # After a heavy value the next bucket starts at once, since the thinned points leave gaps.
    found = (
        _after(values[at - 1], whole) if heavy[at - 1] > heavy[at] else values[at] for at in starts - {0, len(values)}
    )
    return sorted(set(map(float, found)))


def _after(value: float, whole: bool) -> Any:
    if whole:
        return max(value + 1, np.nextafter(value, np.inf))
    return np.nextafter(np.float32(value), np.inf) if value else np.finfo(np.float32).tiny  # Denormals count as 0.
