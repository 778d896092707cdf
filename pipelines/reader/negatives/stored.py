"""A dataset's sampling tables, checked and loaded into memory."""

import json
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
import tensorflow as tf

from recprep.pipelines import storage
from recprep.pipelines.reader.columnar import ColumnarDecoder
from recprep.pipelines.reader.files import REMEDY
from recprep.pipelines.reader.tables import Table, int64, take
from recprep.schemas.errors import DatasetError
from recprep.schemas.features import Feature
from recprep.schemas.sampler import FOLDER, INDEX, INDEX_VERSION, SamplerIndex, StoredTable
from recprep.transforms.lazy import Tensor

_RECORD_HEADER, _RECORD_FOOTER = 12, 4


def read_index(folder: str) -> SamplerIndex:
    path = storage.join(folder, INDEX)
    try:
        data = json.loads(_read(path))
        if (version := data["version"]) > INDEX_VERSION:
            raise DatasetError(
                f"{path} has version {version}, but this recprep reads up to {INDEX_VERSION}. Upgrade it."
            )
        index = SamplerIndex.model_validate(data)
        for table in filter(None, (index.items, index.features, index.users)):
            if storage.parent(table.shard.path) != FOLDER:
                raise ValueError(f"it names {table.shard.path!r}, which is outside its folder")
    except (ValueError, KeyError, TypeError) as error:
        raise DatasetError(f"{path} is damaged: {error}. {REMEDY}") from None
    return index


def _read(path: str) -> bytes:
    try:
        return storage.read(path)
    except FileNotFoundError:
        raise DatasetError(f"The sampler's file {path} is missing. {REMEDY}") from None


def _records(folder: str, table: StoredTable) -> Iterator[Tensor]:
    data, at = _read(path := storage.join(folder, table.shard.path)), 0
    if (len(data), google_crc32c.value(data)) != (table.shard.bytes, table.shard.crc32c):
        raise DatasetError(f"The sampler's file {path} is damaged: its size or CRC is not that in {INDEX}. {REMEDY}")
    while at < len(data):
        start = at + _RECORD_HEADER
        stop = start + int.from_bytes(data[at : at + 8], "little")
        yield tf.constant(data[start:stop])
        at = stop + _RECORD_FOOTER


def blocks(folder: str, table: StoredTable) -> Iterator[dict[str, Tensor]]:
    """All of a table's columns, some rows at a time."""
    decoder = ColumnarDecoder(table.layout, table.columns)
    return (decoder.decode(decoder.table(record)) for record in _records(folder, table))


class ItemFeatures:
    """Kept as the reader keeps rows, so that picking some costs a few ops however many features there are."""

    def __init__(self, folder: str, table: StoredTable, columns: dict[str, Feature]) -> None:
        self._decoder = ColumnarDecoder(table.layout, columns)
        parts = [self._decoder.table(record) for record in _records(folder, table)] if columns else []
        self._table: Table = {key: tf.concat([part.pop(key) for part in parts], 0) for key in self._decoder.spec}

    def of(self, items: Tensor) -> dict[str, Tensor]:
        return self._decoder.decode(take(self._table, items))


def numbering(keys: Tensor, portable: bool) -> Any:
    """A lookup table from key to row. An unknown key gets the number after the last row.

    TensorFlow frees only an anonymous table when it is dropped, but sends only a named one to another process.
    """
    rows = tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys)))
    return tf.lookup.StaticHashTable(rows, len(keys), experimental_is_anonymous=not portable)


class ItemLists:
    """A list of items for each user, and an empty one for the unknown user.

    They are one string of int32, since `substr` copies a list at a time, where `gather` would copy an item at a time.
    """

    def __init__(self, lengths: np.ndarray, packed: bytes) -> None:
        sizes = 4 * np.append(lengths, 0)
        self._spans = int64(np.stack([sizes.cumsum() - sizes, sizes], axis=1))
        self._packed = tf.constant(packed)

    def of(self, users: Tensor, most: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The users' items end to end, and how many each has. `most` cuts each list short."""
        starts, sizes = tf.unstack(tf.gather(self._spans, users), axis=1)
        if most is not None:
            sizes = tf.minimum(sizes, 4 * most)
        joined = tf.strings.reduce_join(tf.strings.substr(self._packed, starts, sizes), axis=0)
        return tf.io.decode_raw(joined, tf.int32), sizes // 4


def read_users(folder: str, table: StoredTable) -> tuple[Tensor, dict[str, ItemLists]]:
    """The users' keys, and their lists by column."""
    keys, names = [], [name for name, column in table.columns.items() if column.ragged]
    parts: dict[str, list[tuple[np.ndarray, bytes]]] = {name: [] for name in names}
    for block in blocks(folder, table):
        keys.append(block["key"])
        for name in names:
            parts[name].append((np.diff(block[name].row_splits), block[name].values.numpy().astype("<i4").tobytes()))
    lists = {}
    for name in names:
        lengths, packed = zip(*parts.pop(name), strict=True)
        lists[name] = ItemLists(np.concatenate(lengths), b"".join(packed))
    return tf.concat(keys, 0), lists
