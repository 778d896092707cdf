"""An `ArrayFile` among a SavedModel's assets, which the graph reads once, when it is loaded."""

from typing import Any

import tensorflow as tf

from recprep.transforms.core.array_files import BOUNDS, ArrayFile
from recprep.transforms.core.lazy import Tensor

_VARIABLE = "asset_array"


class AssetArray(tf.saved_model.experimental.TrackableResource):
    """Its variable is saved empty, and filled where a loader initializes lookup tables."""

    def __init__(self, file: ArrayFile, folder: str) -> None:
        super().__init__("CPU")
        self._dtype, self._shape = tf.string if file.dtype == "bytes" else tf.as_dtype(file.dtype), list(file.shape)
        variable = tf.Variable(tf.zeros([0], self._dtype), trainable=False, shape=tf.TensorShape(None))
        self._variable = self._track_trackable(variable, _VARIABLE)
        self._content = self._track_trackable(tf.saved_model.Asset(f"{folder}/{file.name}"), "content")
        if self._dtype == tf.string:
            self._bounds = self._track_trackable(tf.saved_model.Asset(f"{folder}/{file.name}{BOUNDS}"), "bounds")

    def value(self) -> Tensor:
        return tf.ensure_shape(self._variable.value(), self._shape)

    def _create_resource(self) -> Tensor:
        """A resource must have a handle. Nothing is stored under this one."""
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[])

    def _initialize(self) -> tf.Operation:
        content = tf.io.read_file(self._content)
        if self._dtype == tf.string:
            bounds = tf.io.decode_raw(tf.io.read_file(self._bounds), tf.int64)
            values = tf.raw_ops.Substr(input=content, pos=bounds[:-1], len=bounds[1:] - bounds[:-1])
        elif self._dtype == tf.uint64:
            values = tf.bitcast(tf.io.decode_raw(content, tf.int64), tf.uint64)
        else:
            values = tf.io.decode_raw(content, self._dtype)
        return self._variable.assign(tf.reshape(values, self._shape), read_value=False)


def empty_arrays(model: Any) -> bool:
    """Readies a loaded graph to be saved again without a second copy of its arrays. Returns whether it has any."""
    variables = [getattr(each, _VARIABLE) for each in getattr(model, "resources", ()) if hasattr(each, _VARIABLE)]
    for variable in variables:
        variable.assign(tf.zeros([0], variable.dtype))
    return bool(variables)
