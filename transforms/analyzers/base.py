"""The one protocol of all fitted statistics."""

import abc
from collections.abc import Iterable, Sequence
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

VOCABULARY = pa.schema({"token": pa.large_binary(), "count": pa.int64(), "id": pa.int64(), "key": pa.int64()})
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
    """Whether it adds to an earlier dataset's fit. If not, that fit stays as it was."""

    kept: ClassVar[tuple[str, ...] | None] = None
    """The statistics that a dataset stores, if an earlier dataset's fit may have more."""

    entry: str
    options: Any
    dtype: str
    earlier: Fitted | None = None
    """What an earlier dataset fitted, for an analyzer that `grows`."""
    excluded: Sequence[bytes] = ()
    """Tokens that must leave no trace."""
    held_bytes: int = 0
    """What `summarize` would free, for an analyzer that grows with its rows. It may then be called several times."""
    collected: list[pa.RecordBatch] = field(default_factory=list)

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

    def summarize(self, region: int) -> pa.RecordBatch:
        return self._rows({region: self.state()})

    def merge(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        regions = groupby(_states(rows), lambda pair: pair[0])
        return self._rows({region: self.merge_states([state for _, state in pairs]) for region, pairs in regions})

    def finish(self) -> Fitted:
        states = dict(pair for rows in self.collected for pair in _states(rows))
        return Fitted(self.statistics(self.merge_states([states[region] for region in sorted(states)])))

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
