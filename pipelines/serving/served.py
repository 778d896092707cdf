"""Runs raw rows through an exported SavedModel, as a client would, and compares features."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.report.distributions import as_numbers
from recprep.pipelines.report.sample import spaced
from recprep.pipelines.serving.arguments import JSON, flatten, unflatten
from recprep.pipelines.serving.columns import tensor_to_column, to_argument
from recprep.schemas.features import VARIABLE, Feature
from recprep.schemas.manifest import Manifest
from recprep.transforms.core import arrow
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Specs

Columns = Mapping[str, pa.Array]

# A kernel may round the last bit differently on another processor, or at another place in a batch.
_TOLERANCES = {"float32": 1e-5, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_NEAR_ZERO = 1e-6
_CONTEXTS = 4
_LISTS = {"bytes": "bytes_list", "float32": "float_list", "int64": "int64_list", "bool": "int64_list"}


class Served:
    """`folder` is a local copy of `DIR/serving`. `fields` describes the rows that it will be given."""

    def __init__(self, folder: str, manifest: Manifest, fields: Specs, context: Collection[str] = ()) -> None:
        self._model, self._manifest = tf.saved_model.load(folder), manifest
        self._fields, self._context = fields, context

    @property
    def signatures(self) -> list[str]:
        return list(self._model.signatures)

    def call(self, signature: str, rows: Columns) -> Columns:
        """The features that a signature gives."""
        tensors = unflatten(self.outputs(signature, rows), self._manifest.schema.features)
        return {name: tensor_to_column(tensor) for name, tensor in tensors.items()}

    def outputs(self, signature: str, rows: Columns) -> Mapping[str, Tensor]:
        """What a signature gives when it is sent those of the fields that it takes."""
        function = self._model.signatures[signature]
        if signature == "serving_default":
            given = {"examples": self._examples(rows)}
        else:
            names, taken = self._manifest.serving_inputs, function.structured_input_signature[1]
            fields = {name: spec for name, spec in self._fields.items() if names[name] in taken}
            tensors = {names[name]: to_argument(rows[name], spec) for name, spec in fields.items()}
            given = flatten(tensors, signature.endswith(JSON))
        return function(**given)

    def disagreements(self, rows: Columns, served: Columns, skipped: Collection[str] = ()) -> dict[str, list[str]]:
        """Each signature that gives other features than `served`, which `tensors` gave for these rows, with those."""
        specs, differing = self._manifest.schema.features, {}
        rankings = list(self._rankings(rows)) if self._context else []
        for signature in (name for name in self.signatures if name not in ("tensors", *skipped)):
            for request, expected in rankings if signature.startswith("rank") else [(rows, served)]:
                found = self.call(signature, request)
                same = {name for name in found if same_rows(specs[name], expected[name], found[name]).all()}
                one_side = signature.startswith(("context", "candidates"))
                if names := [name for name in (found if one_side else expected) if name not in same]:
                    differing[signature] = names
        return differing

    def _rankings(self, rows: Columns) -> Iterator[tuple[Columns, Columns]]:
        """A few rows' contexts, each with all the rows as candidates, and what `tensors` gives for it repeated."""
        count = len(next(iter(rows.values())))
        for row in spaced(count, _CONTEXTS):
            once, repeated = ({name: rows[name].take(np.full(n, row)) for name in self._context} for n in (1, count))
            yield {**rows, **once}, self.call("tensors", {**rows, **repeated})

    def _examples(self, rows: Columns) -> Tensor:
        examples = [tf.train.Example() for _ in range(len(next(iter(rows.values()))))]
        for name, spec in self._fields.items():
            lists = to_argument(rows[name], spec).numpy()
            for example, values, present in zip(examples, lists, rows[name].is_valid().to_pylist(), strict=True):
                if present:
                    getattr(example.features.feature[name], _LISTS[spec.dtype]).value.extend(values.tolist())
        return tf.constant([example.SerializeToString() for example in examples])


def same_rows(spec: Feature, left: pa.Array, right: pa.Array, exact: bool = False) -> np.ndarray:
    """True for each row in which two columns agree. NaN agrees with NaN, and unless `exact` a float with a close one.

    >>> lists = arrow.arrow_type("int64", VARIABLE)
    >>> same_rows(Feature("int64", VARIABLE), pa.array([[1], [], [3]], lists), pa.array([[1], [2], [4]], lists))
    array([ True, False, False])
    """
    if left.type != right.type or len(left) != len(right):
        return np.zeros(len(left), bool)
    if left.equals(right) and not (exact and spec.dtype in _TOLERANCES):  # To Arrow, 0.0 is -0.0.
        return np.ones(len(left), bool)
    if not spec.ragged:
        return np.asarray(_same_values(spec, exact, left, right).reshape(len(left), -1).all(axis=1))
    same = left.value_lengths().to_numpy() == right.value_lengths().to_numpy()
    rows = np.flatnonzero(same)
    left, right = left.take(rows), right.take(rows)
    same[np.repeat(rows, left.value_lengths().to_numpy())[~_same_values(spec, exact, left, right)]] = False
    return same


def _same_values(spec: Feature, exact: bool, *columns: pa.Array) -> np.ndarray:
    left, right = (arrow.flat_values(column)[0] for column in columns)
    if spec.dtype in _TOLERANCES and exact:
        ours, theirs = as_numbers(left), as_numbers(right)
        return (ours.view(np.int32) == theirs.view(np.int32)) | (np.isnan(ours) & np.isnan(theirs))
    if spec.dtype in _TOLERANCES:
        return np.isclose(as_numbers(left), as_numbers(right), _TOLERANCES[spec.dtype], _NEAR_ZERO, equal_nan=True)
    return pc.equal(left, right).to_numpy(zero_copy_only=False)


def python_rows(spec: Feature, column: pa.Array) -> list[Any]:
    """A stored column as Python values, with bfloat16 as numbers rather than bits."""
    values, splits = arrow.flat_values(column)
    if spec.dtype in _TOLERANCES:
        values = pa.array(
            [float(str(value)) for value in as_numbers(values)], pa.float64()
        )  # Short, as float32 prints.
    return arrow.from_values(values, VARIABLE if spec.ragged else spec.length, splits).to_pylist()
