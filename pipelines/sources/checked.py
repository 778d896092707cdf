"""A chunk after the row steps: each row's fate, labels and weights."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import Chunk
from recprep.schemas.config import TRAIN
from recprep.schemas.errors import BadRow, DataError
from recprep.transforms.core import arrow
from recprep.transforms.core.step import FILTERED, SAMPLED_OUT, SPLIT, UNLABELLED
from recprep.transforms.plan import Plan


class Fate(enum.IntEnum):
    """What becomes of a row. Where several apply, the last of them does."""

    WRITTEN = 0
    SAMPLED_OUT = 1
    UNLABELLED = 2
    FILTERED = 3
    MERGED = 4
    PENDING = 5
    DUPLICATES = 6
    REJECTED = 7

    @property
    def term(self) -> str:
        """Its name in the manifest's `rows`."""
        return self.name.lower()


@dataclass
class CheckedRows:
    plan: Plan
    chunk: Chunk
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    bad_rows: dict[int, BadRow] = field(default_factory=dict)
    identity: Mapping[str, pa.Array] = field(default_factory=dict)
    """Each row's file, ordinal and file's split, as the row steps took them."""
    unmerged: Chunk | None = None
    """Where the chunk holds sessions, its rows as they were before."""
    resumed: bool = False
    """Whether the run before left these rows pending."""
    goes_on: np.ndarray | None = None
    """True for the rows that the next run of a series must take up: the pending ones, also if only for some tasks."""

    def __post_init__(self) -> None:
        self.fates = np.zeros(len(self.chunk), np.uint8)

    def mark(self, fate: Fate, rows: np.ndarray) -> None:
        """`rows` is true where the fate applies."""
        np.maximum(self.fates, rows * np.uint8(fate), out=self.fates)

    def take_outputs(self, outputs: Mapping[str, np.ndarray]) -> None:
        """Adds columns of the row steps, and the fates that they state."""
        self.outputs = {**outputs, **self.outputs}
        for name, fate in ((SAMPLED_OUT, Fate.SAMPLED_OUT), (UNLABELLED, Fate.UNLABELLED), (FILTERED, Fate.FILTERED)):
            if name in outputs:
                self.mark(fate, self.flag(name))

    def has(self, *fates: Fate) -> np.ndarray:
        return np.logical_or.reduce([self.fates == np.uint8(fate) for fate in fates])

    def flag(self, name: str) -> np.ndarray:
        """A column with one value a row; all false if the plan has no step that writes it."""
        if name not in self.outputs:
            return np.zeros(len(self.chunk), bool)
        return self.outputs[name].reshape(-1)

    def column(self, name: str) -> pa.Array:
        values = self.outputs[name]
        return arrow.from_values(arrow.from_numbers(values), values.shape[1] if values.ndim == 2 else 1)

    def good(self) -> np.ndarray:
        """True for the rows that stay, before downsampling."""
        return self.fates <= np.uint8(Fate.SAMPLED_OUT)

    def awaited(self) -> np.ndarray:
        """In a series, true for the run's own rows that wait for nothing but their labels or late events."""
        config = self.plan.config
        if self.resumed or config.sessions or not config.keep_state:
            return np.zeros(len(self.chunk), bool)
        return self.has(Fate.PENDING) & ~self.flag(FILTERED)

    def train_rows(self) -> np.ndarray:
        """The rows that statistics describe: the train split before downsampling."""
        in_train = self.flag(SPLIT) == self.plan.splits.index(TRAIN)
        return np.flatnonzero((self.good() | self.awaited()) & in_train)

    def reject_unless_dropped(self, faults: Mapping[int, BadRow]) -> None:
        """Takes the source's bad rows, and the row steps' faults but for those of rows that are left out anyway."""
        counts = self.has(Fate.WRITTEN, Fate.SAMPLED_OUT, Fate.PENDING) if faults else ()
        self.reject({row: bad for row, bad in faults.items() if counts[row]} | self.chunk.bad_rows)

    def reject(self, bad_rows: Mapping[int, BadRow]) -> None:
        self.bad_rows.update(bad_rows)
        self.fates[list(bad_rows)] = Fate.REJECTED
        refuse_bad_rows(self.chunk, bad_rows, self.plan.config.ignore_data_errors)


def refuse_bad_rows(chunk: Chunk, bad_rows: Mapping[int, BadRow], tolerant: bool) -> None:
    """Fails the job on the first bad row, or damage, that may not be set aside."""
    if failing := [row for row, bad in bad_rows.items() if bad.fatal or not tolerant]:
        bad = bad_rows[min(failing)]
        remedy = "" if bad.fatal else ". To set such rows aside, use ignore_data_errors: true"
        raise DataError(bad.describe(chunk.origins.describe(min(failing))) + remedy)
    if chunk.unread and not tolerant:
        raise DataError(str(chunk.unread[0]))
