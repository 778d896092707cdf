"""Large arrays as raw files, so that one copy serves both backends and neither needs a second to read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recprep.transforms.core import arrow
from recprep.transforms.core.maths import Array
from recprep.transforms.core.maths.texts import Texts

BOUNDS = ".bounds"


@dataclass(frozen=True)
class ArrayFile:
    """Little-endian numbers. Texts lie end to end, and the file `name + BOUNDS` has their int64 starts and the end."""

    name: str
    dtype: str
    """NumPy's name, "bfloat16" or "bytes"."""
    shape: tuple[int, ...]

    def load(self, read: Callable[[str], Any]) -> Array:
        """For NumPy, as a view of the bytes that `read` gives for a file's name."""
        if self.dtype == "bytes":
            bounds = np.frombuffer(read(self.name + BOUNDS), np.int64)
            return Texts(arrow.from_byte_ranges(read(self.name), bounds)).reshape(self.shape)
        if self.dtype == "bfloat16":
            import ml_dtypes

            return np.frombuffer(read(self.name), ml_dtypes.bfloat16).reshape(self.shape)
        return np.frombuffer(read(self.name), self.dtype).reshape(self.shape)
