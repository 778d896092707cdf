"""The array operations as TensorFlow ops. `arrays` says what each does."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from recprep.transforms.core.maths import Array

if TYPE_CHECKING:
    from recprep.transforms.core.array_files import ArrayFile


def int64(value: Any) -> Array:
    return tf.convert_to_tensor(value, tf.int64)


def require(condition: Array, message: Array) -> tf.Operation:
    return tf.raw_ops.Assert(condition=condition, data=[message])  # `tf.Assert` would add a branch to the graph.


class GraphMaths:
    asarray = staticmethod(tf.constant)
    minimum = staticmethod(tf.minimum)
    maximum = staticmethod(tf.maximum)
    where = staticmethod(tf.where)
    exp = staticmethod(tf.exp)
    log = staticmethod(tf.math.log)
    sqrt = staticmethod(tf.sqrt)
    floor = staticmethod(tf.floor)
    sums = staticmethod(tf.math.unsorted_segment_sum)
    right_shift = staticmethod(tf.bitwise.right_shift)
    reshape = staticmethod(tf.reshape)
    stack = staticmethod(tf.stack)
    cumsum = staticmethod(tf.cumsum)
    astype = staticmethod(tf.cast)
    cond = staticmethod(tf.cond)
    abs = staticmethod(tf.abs)
    sign = staticmethod(tf.sign)
    rint = staticmethod(tf.math.rint)
    isfinite = staticmethod(tf.math.is_finite)
    isnan = staticmethod(tf.math.is_nan)
    log1p = staticmethod(tf.math.log1p)
    view = staticmethod(tf.bitcast)
    remainder = staticmethod(tf.math.floormod)
    running = staticmethod(contextlib.nullcontext)

    def __init__(self, portable: bool = False, folder: str = "") -> None:
        """`portable` graphs can be sent to another process. `folder` holds the files of its variables."""
        self._portable, self._folder = portable, folder
        self.resources: dict[int, Any] = {}
        """The tables, variables and models that its ops use, for a SavedModel to track."""

    @staticmethod
    def constant(values: Sequence[Any], dtype: Any) -> Array:
        return tf.constant(np.array(values, tf.as_dtype(dtype).as_numpy_dtype))

    def variable(self, file: "ArrayFile") -> Callable[[], Array]:
        """Unlike a constant, it does not count against the 2 GB of a graph."""
        with tf.init_scope():
            from recprep.transforms.core.maths.asset_arrays import AssetArray  # The readers import no Arrow.

            return self.tracked(AssetArray(file, self._folder)).value

    def tracked(self, resource: Any) -> Any:
        self.resources[id(resource)] = resource
        return resource

    @staticmethod
    def flushed(floats: Array) -> Array:
        return floats

    @staticmethod
    def any(marks: Array, axis: int) -> Array:
        return marks if marks.shape[axis] == 1 else tf.reduce_any(marks, axis, keepdims=True)

    @staticmethod
    def nowhere(values: Array) -> Array:
        return tf.zeros_like(values, tf.bool)

    @staticmethod
    def unless_empty(marks: Array) -> Array:
        return marks

    @staticmethod
    def replace(values: Array, marks: Array | None, value: Any) -> Array:
        if marks is None:
            return values
        return tf.where(marks, tf.constant(np.array(value, values.dtype.as_numpy_dtype)), values)

    @staticmethod
    def count_reached(bounds: np.ndarray, values: Array) -> Array:
        (columns, _, length), table = values.shape, bounds.reshape(-1, bounds.shape[2])
        by_column = tf.reshape(tf.transpose(values, [0, 2, 1]), [len(table), -1])
        counts = tf.searchsorted(table, by_column, "right", tf.int64)
        return tf.transpose(tf.reshape(counts, [columns, length, -1]), [0, 2, 1])

    @staticmethod
    def fingerprint(texts: Array) -> Array:
        return tf.strings.to_hash_bucket_fast(texts, 2**63 - 1)

    @staticmethod
    def from_tensor(tensor: Any) -> Array:
        return tensor

    @staticmethod
    def require(condition: Array, message: str) -> None:
        require(tf.reduce_all(condition), message)

    @staticmethod
    def arange(*bounds: Array) -> Array:
        return tf.range(*map(int64, bounds), dtype=tf.int64)

    @staticmethod
    def size(values: Array) -> Array:
        return tf.size(values, tf.int64)

    @staticmethod
    def concatenate(parts: list[Array], axis: int = 0) -> Array:
        return tf.concat(parts, axis)

    @staticmethod
    def take(values: Array, places: Array, axis: int = 0) -> Array:
        return tf.raw_ops.GatherV2(params=values, indices=places, axis=axis)

    @staticmethod
    def ranges(starts: Array, lengths: Array) -> Array:
        return tf.raw_ops.RaggedRange(starts=starts, limits=starts + lengths, deltas=int64(1)).rt_dense_values

    def repeat(self, values: Array, counts: Array) -> Array:
        return self.ranges(values, counts) - self.ranges(0 * counts, counts)  # Much less work than `tf.repeat`.

    def for_entries(self, of_rows: Array, splits: Array) -> Array:
        lengths = splits[1:] - splits[:-1]
        return self.take(of_rows, self.repeat(self.arange(self.size(lengths)), lengths), 1)

    def row_sums(self, values: Array, splits: Array) -> Array:
        running = self.take(tf.concat([int64([0]), tf.cumsum(tf.cast(values, tf.int64))], 0), splits)
        return running[1:] - running[:-1]

    @staticmethod
    def sort(values: Array) -> Array:
        return -tf.math.top_k(-values, tf.size(values)).values

    @staticmethod
    def argsort(values: Array) -> Array:
        return tf.cast(tf.math.top_k(-values, tf.size(values)).indices, tf.int64)

    @staticmethod
    def searchsorted(ascending: Array, values: Array, side: str = "left") -> Array:
        bound = tf.raw_ops.LowerBound if side == "left" else tf.raw_ops.UpperBound
        return tf.reshape(bound(sorted_inputs=[ascending], values=[values], out_type=tf.int64), [-1])

    @staticmethod
    def flatnonzero(marks: Array) -> Array:
        return tf.reshape(tf.where(marks), [-1])

    @staticmethod
    def distinct(values: Array) -> Array:
        return tf.unique(values).y

    @staticmethod
    def marked(places: Array, size: Array, mark: bool = True) -> Array:
        return tf.raw_ops.SparseToDense(  # `scatter_nd` takes many times as long.
            sparse_indices=places,
            output_shape=tf.convert_to_tensor([size], places.dtype),
            sparse_values=mark,
            default_value=not mark,
            validate_indices=False,
        )

    def lookup(self, keys: np.ndarray, values: np.ndarray, default: int) -> Callable[[Array], Array]:
        if not len(keys):  # TensorFlow has no empty table.
            keys, values = np.zeros(1, keys.dtype), np.full(1, default, values.dtype)
        # TensorFlow frees only an anonymous table when it is dropped, but sends only a named one to another process.
        with tf.init_scope(), tf.device("/CPU:0"):
            rows = tf.lookup.KeyValueTensorInitializer(keys, values)
            table = tf.lookup.StaticHashTable(rows, default, experimental_is_anonymous=not self._portable)
        return self.tracked(table).lookup

    @staticmethod
    def uniform(count: Array, key: Array, counter: Array) -> Array:
        seed = tf.stack([int64(key), int64(counter)])
        return tf.random.stateless_uniform([int64(count)], seed, dtype=tf.float64, alg="philox")

    @staticmethod
    def at_least(number: Array, least: int, message: str) -> Array:
        with tf.control_dependencies([require(number >= least, tf.strings.format(message, number))]):
            return tf.identity(number)
