"""The instants at which a store is loaded, as of which a join with `refresh` answers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Refresh:
    """On each multiple of `every` milliseconds by the zone's clock, the store is loaded, which takes `delay`.

    >>> hour = 3_600_000
    >>> Refresh(24 * hour, 0, "Asia/Tokyo").cutoffs(np.array([14 * hour, 15 * hour])) // hour
    array([-9, 15])
    """

    every: int
    delay: int
    timezone: str

    def cutoffs(self, times: np.ndarray) -> np.ndarray:
        """For each row's time, the instant before which its events lie."""
        return self._floor(times - self.delay)

    def cutoff(self, time: int) -> int:
        return int(self.cutoffs(np.array([time]))[0])

    def served_after(self, end: int, is_stated: bool, is_midway: bool = False) -> int:
        """The cutoff of most rows that follow a log's `end`.

        Unless the end is stated it is that of the last row, which lies before a multiple, or just after one. A log
        that `is_midway` between two multiples reaches the next only if it comes close to it.
        """
        close = self.every // 24
        near = end if is_stated else end + (close if is_midway else self.every - close)
        return int(self._floor(np.array([near - self.delay // self.every * self.every]))[0])

    def _floor(self, times: np.ndarray) -> np.ndarray:
        if self.timezone == "UTC":
            return times // self.every * self.every
        local = pc.local_timestamp(pa.array(times, pa.timestamp("ms", self.timezone))).cast(pa.int64()).to_numpy()
        floors = pa.array(local // self.every * self.every, pa.timestamp("ms"))
        instants = pc.assume_timezone(floors, self.timezone, ambiguous="earliest", nonexistent="latest")
        return instants.cast(pa.int64()).to_numpy()
