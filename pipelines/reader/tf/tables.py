"""Rows on their way to a batch, in a form that is cheap to shuffle and slice."""

from typing import Any, Protocol

import tensorflow as tf

from recprep.pipelines.reader.outputs import Columns
from recprep.schemas.features import Feature
from recprep.transforms.core.maths import Array

Table = dict[str, Array]
"""Dense tensors with one entry a row along their first axis. What they hold is their `Decoder`'s business."""

Dataset = Any
"""A `tf.data.Dataset`."""

# The reader's functions branch on Python values alone, and converting them would only slow `load` down.
without_autograph = tf.autograph.experimental.do_not_convert


class Decoder(Protocol):
    """Reads some columns of one layout."""

    spec: dict[str, tf.TensorSpec]
    is_trivial: bool
    """Whether a spread table holds its columns as they are."""

    def chunks(self, records: Dataset, rows: int) -> Dataset:
        """A shard's records, `rows` rows at a time where the layout leaves the choice, and last a chunk of no rows."""

    def table(self, chunk: Array) -> Table: ...

    def spread(self, table: Table) -> Table:
        """The part of decoding after which rows can still be sliced. It may be done for several batches at once."""

    def decode(self, table: Table) -> Columns:
        """A spread table's columns, in their final shapes and dtypes."""


def tf_dtype(feature: Feature) -> tf.DType:
    return tf.string if feature.dtype == "bytes" else tf.as_dtype(feature.dtype)


def untuned(dataset: Dataset) -> Dataset:
    """Without autotuning, which starts a thread for each iterator and times each element."""
    settings = tf.data.Options()
    settings.autotune.enabled = False
    return dataset.with_options(settings)


def threads(setting: int | None, usual: int = tf.data.AUTOTUNE) -> dict[str, Any]:
    """Arguments of `map` or `interleave` for a config's value: 0 means no threads, and unset or -1 as many as help."""
    calls = usual if setting in (None, -1) else setting
    return {"num_parallel_calls": calls, "deterministic": True} if calls else {}


def counter(first: Array) -> Dataset:
    return tf.data.Dataset.range(first, 1 << 62)  # `Dataset.counter` runs a function for each number.


def count(table: Table) -> Array:
    return tf.shape(next(iter(table.values())), tf.int64)[0]


def take(table: Table, rows: Array) -> Table:
    return {key: tf.gather(column, rows) for key, column in table.items()}


def cut(table: Table, first: Array, stop: Array) -> Table:
    """The rows from `first` up to `stop` that the table has. Either may lie outside it."""
    first, stop = tf.maximum(first, 0), tf.minimum(stop, count(table))
    # Not a slice, which is a view: `rebatch` logs an error for each view that it joins to another.
    return take(table, tf.range(first, tf.maximum(first, stop)))


def with_rows(tensor: Array, rows: int | None) -> Array:
    """Gives a column a static number of rows, unless `rows` is None."""
    if rows is None:
        return tensor
    if isinstance(tensor, tf.RaggedTensor):
        splits = tf.ensure_shape(tensor.row_splits, [rows + 1])
        return tf.RaggedTensor.from_row_splits(tensor.values, splits, validate=False)
    tensor.set_shape([rows, *tensor.shape[1:]])  # Unlike `ensure_shape`, it costs no op for each column.
    return tensor


def unpack_rows(packed: Array, dtype: tf.DType) -> Array:
    """A ragged tensor from one string of little-endian numbers a row."""
    lengths = tf.cast(tf.strings.length(packed) // dtype.size, tf.int64)
    values = tf.io.decode_raw(tf.strings.reduce_join(packed, axis=0), dtype)
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
