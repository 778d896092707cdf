"""Cuts epochs into numbered global batches, and each batch into equal parts for the replicas."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recprep.transforms.core.maths import Array, Maths

LOOK_BATCHES = 16
"""A pass over a dataset that stops short of its end after fewer batches than this was only a look at it."""

_NEVER = 1 << 61


@dataclass(frozen=True)
class Schedule:
    """
    >>> [Schedule(5, 2, last_batch, epochs=2).steps for last_batch in ("short", "drop", "carry", "pad")]
    [6, 4, 5, 6]
    """

    epoch_rows: int
    batch_size: int
    last_batch: str
    epochs: int | None
    replicas: int = 1

    @property
    def stride(self) -> int:
        """The places in batches that an epoch takes up."""
        if self.last_batch == "carry":
            return self.epoch_rows
        spare = 0 if self.last_batch == "drop" else self.batch_size - 1
        return (self.epoch_rows + spare) // self.batch_size * self.batch_size

    @property
    def places(self) -> int:
        return _NEVER if self.epochs is None else self.epochs * self.stride

    @property
    def steps(self) -> int:
        return -(-self.places // self.batch_size)

    @property
    def share(self) -> int:
        """A replica's part of a full batch."""
        return self.batch_size // self.replicas

    @property
    def leftover(self) -> int:
        """The rows of a batch that is not full, or 0 if all are."""
        if self.last_batch == "carry":
            return 0 if self.epochs is None else self.places % self.batch_size
        return 0 if self.last_batch == "drop" else self.epoch_rows % self.batch_size

    @property
    def shrinks(self) -> bool:
        return self.last_batch == "short" and self.leftover > 0

    @cached_property
    def leftover_bounds(self) -> np.ndarray:
        """Where each replica's part of the leftover rows starts, and then their end."""
        replicas = np.arange(self.replicas + 1)
        if self.shrinks:
            return -(-replicas * self.leftover // self.replicas)
        return np.minimum(replicas * self.share, self.leftover or self.batch_size)

    @cached_property
    def filler(self) -> np.ndarray:
        """The rows that each replica adds to its leftover ones."""
        real = np.diff(self.leftover_bounds)
        return (real.max() if self.shrinks else self.share) - real

    def epochs_of(self, xp: Maths, first: Array, stop: Array) -> tuple[Array, Array]:
        """The range of epochs that have rows in global batches `first` up to `stop`."""
        end = xp.minimum(stop * self.batch_size, self.places)
        return first * self.batch_size // self.stride, xp.where(first < stop, (end - 1) // self.stride + 1, first * 0)

    def count(self, run: Array, number: Array) -> Array:
        """A batch's number among those of all passes over the dataset. `run` counts the passes."""
        return run * (self.stride // self.batch_size + 1 if self.epochs is None else self.steps) + number

    def row_ids(self, xp: Maths, number: Array, replica: Array, rows: Array) -> Array:
        """Each row's position in its epoch, for a replica's part of a batch. Filler counts on past the last row."""
        period = self.steps if self.last_batch == "carry" else self.stride // self.batch_size
        last, places = (number + 1) % period < 1, xp.arange(rows)
        bounds, filler = xp.asarray(self.leftover_bounds), xp.asarray(np.cumsum(self.filler) - self.filler)
        first, real = bounds[replica], bounds[replica + 1] - bounds[replica]
        positions = (number * self.batch_size + xp.where(last, first, replica * self.share) + places) % self.stride
        return xp.where(last & (places >= real), self.epoch_rows + filler[replica] + places - real, positions)
