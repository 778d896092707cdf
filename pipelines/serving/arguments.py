"""How fields and features cross a signature, which carries only dense tensors under Python names."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

from recprep.schemas.features import LENGTHS
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Specs
from recprep.transforms.core.tensors import tensor_spec

JSON = "_json"
"""Ends the name of a signature's twin for TensorFlow Serving's REST API: lists are padded, and floats have 32 bits."""
HALF_FLOATS = ("bfloat16", "float16")


def argument_names(fields: Specs) -> dict[str, str]:
    """Signature arguments must be Python names. TensorFlow maps a caller's `a.b` to `a_b` in the same way.

    >>> from recprep.schemas.features import Feature
    >>> list(argument_names(dict.fromkeys(["a.b", "a_b", "class", "1st"], Feature("int64"))).values())
    ['a_b_', 'a_b', 'class_', 'arg_1st']
    """
    taken, names = {"self"}, {}
    for field in sorted(fields, key=lambda name: not name.isidentifier()):
        name = re.sub(r"[^A-Za-z0-9]", "_", field)
        name = name if name[0].isalpha() else f"arg_{name}"
        suffixes = ("", LENGTHS) if fields[field].ragged else ("",)
        while keyword.iskeyword(name) or any(name.lower() + suffix in taken for suffix in suffixes):
            name += "_"
        taken |= {name.lower() + suffix for suffix in suffixes}  # A graph's names must differ in more than case.
        names[field] = name
    return {field: names[field] for field in fields}


def argument_specs(fields: Specs, names: Mapping[str, str], padded: bool) -> dict[str, Any]:
    specs = {}
    for field, feature in fields.items():
        name, spec = names[field], tensor_spec(feature)
        specs[name] = tf.TensorSpec([None] if feature.ragged and not padded else spec.shape, spec.dtype, name)
        if feature.ragged:
            specs[name + LENGTHS] = tf.TensorSpec([None], tf.int64, name + LENGTHS)
    return specs


def flatten(columns: Mapping[str, Tensor], for_json: bool = False) -> dict[str, Tensor]:
    """
    >>> lists = {"seen": tf.ragged.constant([[7, 8], []])}
    >>> [{name: each.numpy().tolist() for name, each in flatten(lists, form).items()} for form in (False, True)]
    [{'seen': [7, 8], 'seen_lengths': [2, 0]}, {'seen': [[7, 8], [0, 0]], 'seen_lengths': [2, 0]}]
    """
    flat: dict[str, Tensor] = {}
    for name, tensor in columns.items():
        flat[name] = tensor = tf.cast(tensor, tf.float32) if for_json and tensor.dtype.name in HALF_FLOATS else tensor
        if isinstance(tensor, tf.RaggedTensor):
            flat |= {name: tensor.to_tensor() if for_json else tensor.values, name + LENGTHS: tensor.row_lengths()}
    return flat


def unflatten(flat: Mapping[str, Tensor], specs: Specs) -> dict[str, Tensor]:
    """The inverse of either form of `flatten`, for those of `specs` that are there."""
    columns = {}
    for name in filter(flat.__contains__, specs):
        tensor = tf.cast(flat[name], specs[name].dtype) if specs[name].dtype in HALF_FLOATS else flat[name]
        if specs[name].ragged:
            lengths = flat[name + LENGTHS]
            if tensor.shape.rank == 2:
                tensor = tf.boolean_mask(tensor, tf.sequence_mask(lengths, tf.shape(tensor, tf.int64)[1]))
            tensor = tf.RaggedTensor.from_row_lengths(tensor, lengths, validate=False)
        columns[name] = tensor
    return columns
