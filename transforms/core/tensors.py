"""Stacks as the tensors that signatures and users' functions have, which hold no mask, and back."""

from typing import Any

from recprep.schemas.features import Feature, Scalar
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import Stack, marker


def tensor_spec(spec: Feature, name: str | None = None) -> Any:
    """How a field crosses into a graph."""
    dtype = {"bytes": "string", "bool": "int64"}.get(spec.dtype, spec.dtype)
    return tf.RaggedTensorSpec([None, None], dtype, 1) if spec.ragged else tf.TensorSpec(spec.shape, dtype, name)


def marker_of(dtype: Any) -> Scalar:
    return marker("bytes" if dtype == tf.string else dtype.name)


def as_tensor(values: Array) -> Tensor:
    """From an array of either backend."""
    return values.to_tensor() if hasattr(values, "to_tensor") else tf.convert_to_tensor(values)


def to_tensors(stack: Stack, spec: Feature) -> list[Tensor]:
    """Each column of a stack in which nothing is absent."""
    values = as_tensor(stack.values)
    if stack.splits is not None:
        return [tf.RaggedTensor.from_row_splits(tf.reshape(values, [-1]), stack.splits, validate=False)]
    return tf.unstack(tf.squeeze(values, 2) if spec.scalar else values)


def from_tensor(xp: Maths, tensor: Tensor) -> Stack:
    """One column. A marker in it is taken for a value."""
    if isinstance(tensor, tf.RaggedTensor):
        return Stack(xp.from_tensor(tf.reshape(tensor.values, [1, -1, 1])), None, xp.from_tensor(tensor.row_splits))
    shaped = tf.reshape(tensor, [1, -1, 1]) if tensor.shape.rank == 1 else tf.expand_dims(tensor, 0)
    return Stack(xp.from_tensor(shaped))
