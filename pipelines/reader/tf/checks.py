"""Checks of a shard's file inside the graph, with the few ops that TensorFlow has for it."""

import tensorflow as tf

from recprep.pipelines.dataset.layouts.damage import REMEDY, WRONG_TAIL
from recprep.pipelines.reader.tf.tables import Dataset, untuned
from recprep.transforms.core.maths import Array
from recprep.transforms.core.maths.graph import require


def check_size(path: Array, size: Array) -> tf.Operation:
    # No op gives a file's size, but exactly one byte lies before a footer of `size - 1` only if the size is right.
    before_footer = tf.data.FixedLengthRecordDataset(path, 1, footer_bytes=size - 1, buffer_size=2)
    # Counting them with `reduce` would compile a function for each shard.
    found = _as_it_is(tf.data.Dataset.from_tensors("").concatenate(before_footer).take(3).batch(3)).get_single_element()
    return require(tf.equal(tf.size(found), 2), message(path, "was cut or replaced: its size is not the manifest's"))


def check_tail(path: Array, size: Array, tail: Array) -> Array:
    """Fails, or else gives False."""
    length = tf.cast(tf.strings.length(tail), tf.int64)
    last = _as_it_is(tf.data.FixedLengthRecordDataset(path, length, header_bytes=size - length)).get_single_element()
    with tf.control_dependencies([require(tf.equal(last, tail), message(path, WRONG_TAIL))]):
        return tf.not_equal(last, tail)


def message(path: Array, problem: str) -> Array:
    return "The shard " + path + f" {problem}. {REMEDY}"


def _as_it_is(dataset: Dataset) -> Dataset:
    """TensorFlow would optimise its graph anew for each shard."""
    settings = tf.data.Options()
    settings.experimental_optimization.apply_default_optimizations = False
    return untuned(dataset).with_options(settings)
