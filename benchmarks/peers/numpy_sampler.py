"""Negative sampling in vectorised NumPy, with the reader's exclusion and outputs. Its rows are in memory already."""

from collections.abc import Iterator

import numpy as np

Columns = dict[str, np.ndarray]


class NumpySampler:
    def __init__(self, items: Columns, edges: Columns, exponent: float) -> None:
        order = np.argsort(items["item"])
        self._items = {name: column[order] for name, column in items.items()}
        chances = self._items.pop("weight").astype(np.float64) ** exponent
        self._ends, self._log_q = np.cumsum(chances), np.log(chances / chances.sum()).astype(np.float32)
        order = np.argsort(edges["user"])
        self._users, self._starts, self._counts = np.unique(edges["user"][order], return_index=True, return_counts=True)
        self._positives = _find(self._items["item"], edges["item"])[order].astype(np.int32)
        self._blocked = np.zeros(len(chances), bool)
        self._random = np.random.default_rng(0)

    def batches(self, rows: Columns, size: int, count: int) -> Iterator[Columns]:
        """Endless. Every row's user and item must be in the tables."""
        while True:
            for start in range(0, len(rows["item"]) - size + 1, size):
                batch = {name: column[start : start + size] for name, column in rows.items()}
                yield batch | self._sample(batch, count)

    def _sample(self, batch: Columns, count: int) -> Columns:
        items = _find(self._items["item"], batch["item"])
        users = np.searchsorted(self._users, np.sort(batch["user"]))
        users = users[np.append(True, users[1:] != users[:-1])]
        counts = self._counts[users]
        ends = counts.cumsum()
        edges = np.repeat(self._starts[users] - ends + counts, counts) + np.arange(ends[-1])
        self._blocked[:] = False
        self._blocked[items] = True
        self._blocked[self._positives.take(edges).astype(np.intp)] = True
        found = np.empty(0, np.intp)
        while len(found) < count:
            drawn = _find(self._ends, self._random.random(2 * (count - len(found)) + 32) * self._ends[-1])
            found = np.concatenate([found, drawn[~self._blocked[drawn]]])
        negatives = {f"negatives/{name}": column[found[:count]] for name, column in self._items.items()}
        return negatives | {"negatives/log_q": self._log_q[found[:count]], "log_q": self._log_q[items]}


def _find(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`searchsorted`, which misses the cache less on sorted values."""
    order, places = np.argsort(values), np.empty(len(values), np.intp)
    places[order] = np.searchsorted(ascending, values[order])
    return places
