"""Decodes the `example` layout. A table holds the records as they are, so only a rank's own rows are parsed."""

from typing import Any

import numpy as np
import tensorflow as tf

from recprep.pipelines.dataset.layouts.example_format import encoding
from recprep.pipelines.reader.tf.tables import Dataset, Table, unpack_rows
from recprep.schemas.features import Feature
from recprep.transforms.core.maths import Array

_LISTS = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_BITS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(bool)


class ExampleDecoder:
    is_trivial = False

    def __init__(self, columns: dict[str, Feature]) -> None:
        self._columns = columns
        self.spec = {"example": tf.TensorSpec([None], tf.string)}

    def chunks(self, records: Dataset, rows: int) -> Dataset:
        return records.batch(rows).concatenate(tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)))

    def table(self, chunk: Array) -> Table:
        return {"example": chunk}

    def spread(self, table: Table) -> Table:
        return table

    def decode(self, table: Table) -> dict[str, Array]:
        parsed = tf.io.parse_example(table["example"], {name: _stored(each) for name, each in self._columns.items()})
        return {name: _restore(parsed[name], feature) for name, feature in self._columns.items()}


def _stored(feature: Feature) -> Any:
    dtype = _LISTS.get(encoding(feature))
    if dtype is None:
        return tf.io.FixedLenFeature([], tf.string)
    if feature.ragged:
        return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(feature.shape[1:], dtype)


def _restore(parsed: Array, feature: Feature) -> Array:
    if encoding(feature) == "bits":
        bits = tf.gather(_BITS_OF_BYTE, tf.cast(tf.io.decode_raw(parsed, tf.uint8), tf.int32))
        return tf.reshape(bits, [-1, -(-feature.length // 8) * 8])[:, : feature.length]
    if encoding(feature) != "packed":
        return tf.cast(parsed, tf.bool) if feature.dtype == "bool" else parsed
    if feature.ragged:
        return unpack_rows(parsed, tf.as_dtype(feature.dtype))
    return tf.reshape(tf.io.decode_raw(parsed, feature.dtype), [-1, *feature.shape[1:]])
