"""The end of step 6: the user's own tensorflow-transform function."""

import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from recprep.schemas.features import Feature
from recprep.transforms.core.absent import is_missing
from recprep.transforms.core.arrow import tensor_spec
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.functions import UserFunction, blame, conform
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Batch, FieldStep, Specs, Step

ENTRY = "preprocessing_fn"


def missing_column(name: str) -> str:
    return f"\0missing/{name}"


class Features(dict[str, Tensor]):
    """What a `preprocessing_fn` is given. `missing[name]` is true where a zero stands for an absent value."""

    missing: Mapping[str, Tensor]


class MarkMissing(FieldStep):
    def writes(self, specs: Specs) -> Specs:
        return {missing_column(self.field): Feature("bool", specs[self.field].length)}

    def apply(self, batch: Batch) -> None:
        stack = batch.stack([self.field])
        marks = tf.zeros_like(stack.values) if stack.values.dtype == tf.bool else is_missing(stack.values)
        batch.unstack([missing_column(self.field)], stack.holding(marks))


@dataclass(frozen=True)
class PreprocessingFn(Step):
    """Applies the graph that tensorflow-transform fitted. Its outputs replace the features.

    tensorflow-transform knows no bool and restricts names, so columns cross over as int64 and under numbers.
    """

    function: UserFunction
    inputs: Specs
    outputs: Specs = field(default_factory=dict)
    fit: Fit | None = field(default=None, repr=False)

    @classmethod
    def traced(cls, function: UserFunction, inputs: Specs) -> Self:
        """Traces the function once, to learn its outputs."""
        step, outputs = cls(function, inputs), dict[str, Feature]()
        with blame(function):
            step.trace(outputs)
            if not outputs:
                raise ValueError("it returns no features")
        return replace(step, outputs=outputs)

    def trace(self, found: dict[str, Feature] | None = None) -> tuple[Any, Any]:
        """The graph's inputs and outputs. It is the one use of tensorflow-transform's private API, which is pinned."""
        specs = {key: tensor_spec(spec) for key, (_, spec) in self.tft_columns().items()}
        from tensorflow_transform import impl_helper

        with tempfile.TemporaryDirectory() as folder:
            traced = impl_helper.trace_preprocessing_function(lambda each: self.call(each, found), specs, False, folder)
        return traced[1:]

    @property
    def reads(self) -> Sequence[str]:
        return [*self.inputs, *map(missing_column, self.inputs)]

    def tft_columns(self) -> dict[str, tuple[str, Feature]]:
        """The graph's inputs, each with the column that feeds it."""
        marks = (Feature("int64", spec.length) for spec in self.inputs.values())
        specs = [*(replace(s, dtype="int64") if s.dtype == "bool" else s for s in self.inputs.values()), *marks]
        return {f"in_{number}": pair for number, pair in enumerate(zip(self.reads, specs, strict=True))}

    def tft_inputs(self, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {key: _without_bool(columns[name]) for key, (name, _) in self.tft_columns().items()}

    def call(self, tensors: Mapping[str, Tensor], found: dict[str, Feature] | None = None) -> dict[str, Tensor]:
        """The function that tensorflow-transform is given. The outputs' types go into `found`."""
        columns = {name: tensors[key] for key, (name, _) in self.tft_columns().items()}
        features = Features(
            (name, tf.cast(columns[name], tf.bool) if spec.dtype == "bool" else columns[name])
            for name, spec in self.inputs.items()
        )
        features.missing = {name: tf.cast(columns[missing_column(name)], tf.bool) for name in self.inputs}
        results = {name: conform(name, tensor) for name, tensor in self.function.load()(features).items()}
        if found is not None:
            found.update({name: spec for name, (_, spec) in results.items()})
        return {f"out_{number}": _without_bool(results[name][0]) for number, name in enumerate(sorted(results))}

    def recipe(self, recipes: Sequence[str]) -> str:
        code = self.function.code()
        name = self.function.name.rpartition(":")[2]
        return f"{name} in code {hashlib.sha256(code).hexdigest()[:16]} of {list(self.inputs)} = {list(recipes)}"

    def writes(self, specs: Specs) -> Specs:
        sizes = self.fit.statistics.get(ENTRY, {}).get("cardinalities", {}) if self.fit else {}
        return {name: replace(spec, cardinality=sizes.get(name)) for name, spec in self.outputs.items()}

    def apply(self, batch: Batch) -> None:
        results = self.resources()[0].transform_fn(self.tft_inputs(batch.columns))
        for number, name in enumerate(sorted(self.outputs)):
            result, spec = results[f"out_{number}"], self.outputs[name]
            result = result if spec.ragged else tf.ensure_shape(result, spec.shape)
            batch.columns[name] = tf.cast(result, tf.bool) if spec.dtype == "bool" else result

    def fitted(self, fit: Fit) -> Self:
        return replace(self, fit=fit)

    def resources(self) -> list[Any]:
        assert self.fit, "the step is not fitted"
        return [self.fit.function]

    def __str__(self) -> str:
        return f"apply {self.function.name}"


def _without_bool(tensor: Tensor) -> Tensor:
    return tf.cast(tensor, tf.int64) if tensor.dtype == tf.bool else tensor
