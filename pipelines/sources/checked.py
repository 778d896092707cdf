"""A chunk after the row steps: each row's fate, labels and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import Chunk
from recprep.schemas.config import TRAIN
from recprep.schemas.errors import BadRow, DataError
from recprep.transforms.core import arrow
from recprep.transforms.core.step import FILTERED, SPLIT, UNLABELLED
from recprep.transforms.plan import Plan

PENDING, MERGED = "\0pending", "\0merged"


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

    def flag(self, name: str) -> np.ndarray:
        """A column with one value a row; all false if the plan has no step that writes it."""
        if name not in self.outputs:
            return np.zeros(len(self.chunk), bool)
        return self.outputs[name].reshape(-1)

    def column(self, name: str) -> pa.Array:
        values = self.outputs[name]
        return arrow.from_values(arrow.from_numbers(values), values.shape[1] if values.ndim == 2 else 1)

    def good(self) -> np.ndarray:
        """True for the rows that are not bad, filtered, unlabelled, pending or merged."""
        good = ~(self.flag(FILTERED) | self.flag(UNLABELLED) | self.flag(PENDING) | self.flag(MERGED))
        good[list(self.bad_rows)] = False
        return good

    def train_rows(self) -> np.ndarray:
        """The rows that statistics describe: the train split before downsampling."""
        return np.flatnonzero(self.good() & (self.flag(SPLIT) == self.plan.splits.index(TRAIN)))

    def reject_unless_dropped(self, faults: Mapping[int, BadRow]) -> None:
        """Takes the source's bad rows, and the row steps' faults but for those of rows that are left out anyway."""
        dropped = self.flag(FILTERED) | self.flag(UNLABELLED) | self.flag(MERGED)
        self.reject({row: bad for row, bad in faults.items() if not dropped[row]} | self.chunk.bad_rows)

    def reject(self, bad_rows: Mapping[int, BadRow]) -> None:
        self.bad_rows.update(bad_rows)
        refuse_bad_rows(self.chunk, bad_rows, self.plan.config.ignore_data_errors)


def refuse_bad_rows(chunk: Chunk, bad_rows: Mapping[int, BadRow], tolerant: bool) -> None:
    """Fails the job on the first bad row, or damage, that may not be set aside."""
    if failing := [row for row, bad in bad_rows.items() if bad.fatal or not tolerant]:
        bad = bad_rows[min(failing)]
        remedy = "" if bad.fatal else ". To set such rows aside, use ignore_data_errors: true"
        raise DataError(bad.describe(chunk.origins.describe(min(failing))) + remedy)
    if chunk.unread and not tolerant:
        raise DataError(str(chunk.unread[0]))
