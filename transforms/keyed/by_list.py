"""A join by a list: each key has as many entries of a field, and a row has those of its keys end to end."""

import numpy as np
import pyarrow as pa

from recprep.schemas.features import VARIABLE
from recprep.transforms.core import arrow


def for_each_key(field: pa.Array, entries: int) -> pa.Array:
    """A table's field as lists of so many `entries`: its first ones, and then missing ones."""
    values, splits = arrow.flat_values(field)
    splits = np.arange(len(field) + 1) * arrow.length_of(field) if splits is None else splits
    places = splits[:-1, None] + np.arange(entries)
    taken = values.take(pa.array(places.ravel(), mask=(places >= splits[1:, None]).ravel()))
    return arrow.from_values(taken, VARIABLE, np.arange(len(field) + 1) * entries)


def end_to_end(lists: pa.Array, places: np.ndarray, key_splits: np.ndarray) -> pa.Array:
    """A list for each row, from what `for_each_key` gave and each key's place in that.

    `key_splits` has each row's first key, and then the end.
    """
    values = arrow.flat_values(lists)[0]
    entries = len(values) // max(len(lists), 1)
    wanted = places if entries == 1 else (places[:, None] * entries + np.arange(entries)).ravel()
    return arrow.from_values(arrow.take(values, wanted), VARIABLE, key_splits * entries)
