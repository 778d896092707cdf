"""Arrow columns as the tensors of a signature, and tensors as Arrow columns."""

import pyarrow as pa

from recprep.schemas.features import Feature
from recprep.transforms.core import on_arrow
from recprep.transforms.core.lazy import Tensor
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.stack import Stack, marker
from recprep.transforms.core.tensors import from_tensor, to_tensors


def to_argument(column: pa.Array, spec: Feature) -> Tensor:
    """A null becomes the marker, and a bool an int64."""
    values, absent, splits = on_arrow.to_stack(column)
    numbers = Stack(values.astype("int64") if spec.dtype == "bool" else values, absent)
    return to_tensors(Stack(numbers.filled(NumPyMaths, marker(spec.dtype)), None, splits), spec)[0]


def tensor_to_column(tensor: Tensor) -> pa.Array:
    return on_arrow.to_column(from_tensor(NumPyMaths, tensor))
