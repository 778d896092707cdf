"""What a job learned from the train split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from recprep.schemas.definitions import Definitions
from recprep.schemas.features import MISSING
from recprep.transforms.core import hashing
from recprep.transforms.core.lazy import tf

PADDING_ID, MISSING_ID, FIRST_ID = 0, 1, 2


def vocabulary_salt(entry: str) -> int:
    """All vocabularies share one table, whose key for a token is its fingerprint xor this."""
    return hashing.hash_text("vocabulary", entry)


def next_id(statistics: Mapping[str, Any], options: Any) -> int:
    """The id that a vocabulary gives next. Those of erased tokens stay unused."""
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

    @cached_property
    def table(self) -> Any:
        """Key to id, and `FIRST_ID` for an unknown one. One table for all saves and loads far faster than one each."""
        salts = np.array([vocabulary_salt(entry) for entry, found in self.statistics.items() if "tokens" in found])
        with tf.init_scope(), tf.device("/CPU:0"):
            markers = [
                hashing.fingerprint(tf.constant(marker)).numpy() for marker in (MISSING["bytes"], MISSING["int64"])
            ]
            keys = np.concatenate([self.keys, *(salts ^ marker for marker in markers)])
            ids = np.concatenate([self.ids, np.full(2 * len(salts), MISSING_ID)])
            return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), FIRST_ID)

    @cached_property
    def function(self) -> Any:
        with tf.init_scope():
            return tf.saved_model.load(f"{self.function_folder}/transform_fn")
