"""The one protocol of all fitted statistics."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from recprep.transforms.core import hashing
from recprep.transforms.core.coded import AnyColumn
from recprep.transforms.core.on_arrow import to_stack
from recprep.transforms.core.step import ORDER

VOCABULARY = pa.schema(
    {"token": pa.large_binary(), "count": pa.int64(), "id": pa.int64(), "key": pa.int64()}
    | {"is_new": pa.bool_(), "idle": pa.int32()}
)
"""A token is `idle` for as many runs as have not seen it, in a vocabulary with `expire`."""
SUMMARY = pa.schema({ORDER: pa.int64(), "value": pa.large_binary(), "count": pa.int64()})
"""What an analyzer makes of some rows. The job brings together the summaries' rows that have the same `ORDER`."""


@dataclass(frozen=True)
class Fitted:
    statistics: dict[str, Any]
    tokens: Any = None
    """For a vocabulary, its `VOCABULARY` rows."""

    @cached_property
    def by_key(self) -> tuple[np.ndarray, np.ndarray]:
        """The tokens' keys in order, and the row of each."""
        rows = np.argsort(keys := self.tokens["key"].to_numpy())
        return keys[rows], rows


@dataclass
class Analyzer(abc.ABC):
    """Fits one entry: workers `add` columns and `summarize` them, summaries are `merge`d, and one task `finish`es.

    Rows with equal keys arrive in the order of the input, so a result never depends on the workers.
    """

    takes_nulls: ClassVar[bool] = False
    """Whether `add` would do as well with a field just as it was read, which may hold markers beside its nulls."""

    grows: ClassVar[bool] = False
    """Whether it can start with no rows, and adds to an earlier dataset's fit."""

    kept: ClassVar[tuple[str, ...] | None] = None
    """The statistics that a dataset stores, if an earlier dataset's fit may have more."""

    entry: str
    options: Any
    dtype: str
    earlier: Fitted | None = None
    """What an earlier dataset fitted."""
    replaced: Fitted | None = None
    """What the day that this run repairs had fitted."""
    excluded: Sequence[bytes] = ()
    """Tokens that must leave no trace."""
    held_bytes: int = 0
    """What `summarize` would free, for an analyzer that grows with its rows. It may then be called several times."""
    collected: list[pa.RecordBatch] = field(default_factory=list)

    @classmethod
    def is_final(cls, earlier: Mapping[str, Any]) -> bool:
        """Whether an earlier dataset's statistics stay as they are, so that no rows are needed."""
        return False

    @abc.abstractmethod
    def add(self, column: AnyColumn) -> None: ...

    @abc.abstractmethod
    def summarize(self, region: int) -> pa.RecordBatch:
        """A `SUMMARY` of the columns that were added. `region` ascends along the input."""

    @abc.abstractmethod
    def merge(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Shrinks sorted rows, which are all that have their keys."""

    def prune(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Drops the merged rows that cannot matter, whatever the other keys hold."""
        return rows

    def collect(self, rows: pa.RecordBatch) -> None:
        """Takes some of the merged rows, in the task that will finish."""
        self.collected.append(rows)

    @abc.abstractmethod
    def finish(self) -> Fitted: ...


class NumericAnalyzer(Analyzer):
    """One whose state is a single table of float64. It is merged within each region, and then across them."""

    @abc.abstractmethod
    def state(self) -> np.ndarray:
        """Of the columns that were added."""

    @abc.abstractmethod
    def merge_states(self, states: Sequence[np.ndarray]) -> np.ndarray: ...

    @abc.abstractmethod
    def statistics(self, state: np.ndarray) -> dict[str, Any]: ...

    @classmethod
    @abc.abstractmethod
    def have_spread(cls, statistics: Mapping[str, Any]) -> list[bool]:
        """For each column of a vector, whether its statistics tell any two values apart."""

    @classmethod
    def is_final(cls, earlier: Mapping[str, Any]) -> bool:
        return all(cls.have_spread(earlier))

    def summarize(self, region: int) -> pa.RecordBatch:
        return self._rows({region: self.state()})

    def merge(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        regions = groupby(_states(rows), lambda pair: pair[0])
        return self._rows({region: self.merge_states([state for _, state in pairs]) for region, pairs in regions})

    def finish(self) -> Fitted:
        states = dict(pair for rows in self.collected for pair in _states(rows))
        if self.earlier and not states:
            return self.earlier
        found = self.statistics(self.merge_states([states[region] for region in sorted(states)]))
        if not self.earlier:
            return Fitted(found)
        # A column is fitted for good by the first run in which it has a spread.
        earlier = self.earlier.statistics
        pairs = zip(self.have_spread(earlier), self.have_spread(found), strict=True)
        takers = [found if has and not had else earlier for had, has in pairs]
        return Fitted({name: [taken[name][column] for column, taken in enumerate(takers)] for name in found})

    def _rows(self, states: dict[int, np.ndarray]) -> pa.RecordBatch:
        values = [np.append(len(state), state).astype("<f8").tobytes() for state in states.values()]
        return pa.record_batch([[hashing.hash_text(self.entry, each) for each in states], values, [*states]], SUMMARY)


def _states(rows: pa.RecordBatch) -> Iterable[tuple[int, np.ndarray]]:
    for region, value in zip(rows["count"].to_pylist(), rows["value"].to_pylist(), strict=True):
        numbers = np.frombuffer(value, "<f8")
        yield region, numbers[1:].reshape(int(numbers[0]), -1)


def as_table(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A column of numbers as `[rows, width]`, where a list's entries are rows; and which of them are absent."""
    values, absent, _ = to_stack(column)
    numbers = values[0].astype(np.int64) if values.dtype == bool else values[0]
    return numbers, np.zeros(numbers.shape, bool) if absent is None else absent[0]
