"""Looks up the keys of a row among the wanted names, inside kernels."""

from collections.abc import Sequence

import numpy as np

from recprep.pipelines.records.example_parser import ExampleIndexer
from recprep.pipelines.records.example_parser import _find_name as find_key

__all__ = ["Keys", "find_key"]


class Keys(ExampleIndexer):
    """`find_key(at, size, *keys.table)` is the index of a name, or -1."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self.table: tuple[np.ndarray, np.ndarray] = self._slots, self._bounds
