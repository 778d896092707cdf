"""What a unit counts for the report. It is a few numbers a task, since a job may have 100,000 units."""

from collections import Counter
from collections.abc import Callable, Mapping
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np
import pydantic

T = TypeVar("T")

NO_SPLIT = ""
"""Stands for the split of a row that was dropped before it had one."""

DELAY_STEPS = 2.0 ** (np.arange(-56, 33) / 4)
"""The upper ends of the bins of engagement delays, as multiples of the rectification window. A last bin is open."""


class Weights(NamedTuple):
    """The weights of some written rows."""

    rows: int = 0
    total: float = 0.0
    lightest: float = float(np.finfo(np.float32).max)
    heaviest: float = 0.0

    @classmethod
    def of(cls, weights: np.ndarray) -> "Weights":
        if not len(weights):
            return cls()
        return cls(len(weights), float(weights.sum(dtype=np.float64)), float(weights.min()), float(weights.max()))

    def plus(self, other: "Weights") -> "Weights":
        extremes = min(self.lightest, other.lightest), max(self.heaviest, other.heaviest)
        return Weights(self.rows + other.rows, self.total + other.total, *extremes)


class Outcomes(NamedTuple):
    """One task in one split."""

    rows: int
    """Before downsampling, as are the two counts of positives."""
    logged: int
    rectified: int
    positives: Weights
    negatives: Weights

    def plus(self, other: "Outcomes") -> "Outcomes":
        counts = self.rows + other.rows, self.logged + other.logged, self.rectified + other.rectified
        return Outcomes(*counts, self.positives.plus(other.positives), self.negatives.plus(other.negatives))


class Counts(pydantic.BaseModel):
    by_split: dict[str, Counter[str]] = {}
    by_period: dict[str, Counter[str]] = {}
    """Both count rows by fate."""
    outcomes: dict[str, dict[str, Outcomes]] = {}
    """By split, then task."""
    delays: dict[str, Counter[int]] = {}
    """Task to its logged positives by bin, from the sampled units."""
    samples: list[str] = []
    """The files of the units that wrote a sample."""
    spans: list[tuple[float, float]] = []
    """When the main pass began and ended, by the workers' clocks: one pair, or none before any unit is added."""

    def add(self, later: "Counts") -> None:
        for name in ("by_split", "by_period", "delays"):
            _merge(getattr(self, name), getattr(later, name), add)
        for split, tasks in later.outcomes.items():
            _merge(self.outcomes.setdefault(split, {}), tasks, Outcomes.plus)
        self.samples += later.samples
        if times := [time for span in self.spans + later.spans for time in span]:
            self.spans = [(min(times), max(times))]


def _merge(mine: dict[str, T], theirs: Mapping[str, T], plus: Callable[[T, T], T]) -> None:
    for key, value in theirs.items():
        mine[key] = plus(mine[key], value) if key in mine else value
