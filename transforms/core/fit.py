"""What a job learned from the train split."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from recprep.schemas.definitions import Definitions
from recprep.transforms.core import hashing
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.maths import Array, Maths

PADDING_ID, MISSING_ID, FIRST_ID = 0, 1, 2

_BUILDING = threading.Lock()


def vocabulary_salt(entry: str) -> int:
    """All vocabularies share one table, whose key for a token is its fingerprint xor this."""
    return hashing.hash_text("vocabulary", entry)


def next_id(statistics: Mapping[str, Any], options: Any) -> int:
    """The lowest id above all that a vocabulary has ever given out."""
    return statistics.get("next_id", FIRST_ID + options.oov_buckets + statistics["tokens"])


@dataclass(frozen=True, eq=False)
class Fit:
    """Statistics by entry. An entry is named after its feature and place in the chain, or its shared vocabulary."""

    statistics: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    function_folder: str | None = None
    """A local folder with tensorflow-transform's output for the user's `preprocessing_fn`."""
    definitions: Definitions | None = None
    """Those of the dataset that it comes from, where a caller must check that it fits other columns."""
    _lookups: dict[Maths, Callable[[Array], Array]] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self.statistics, self.keys, self.ids, self.function_folder, self.definitions)

    def lookup(self, xp: Maths) -> Callable[[Array], Array]:
        """Key to id, and `FIRST_ID` for an unknown one. One table for all saves and loads far faster than one each."""
        with _BUILDING if xp not in self._lookups else contextlib.nullcontext():
            if xp not in self._lookups:
                self._lookups[xp] = xp.lookup(self.keys, self.ids, FIRST_ID)
        return self._lookups[xp]

    @cached_property
    def function(self) -> Any:
        with tf.init_scope():
            return tf.saved_model.load(f"{self.function_folder}/transform_fn")
