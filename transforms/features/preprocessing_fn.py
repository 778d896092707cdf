"""The end of step 6: the user's own tensorflow-transform function."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from recprep.schemas.features import Feature
from recprep.transforms.core.absent import with_zeros
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.functions import (
    UserFunction,
    blame,
    conform,
    library_op_types,
    refuse_callbacks,
    upstream_ops,
)
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands, Specs
from recprep.transforms.core.tensors import from_tensor, tensor_spec, to_tensors
from recprep.transforms.core.types import FLAG, ColumnType

ENTRY = "preprocessing_fn"


class Features(dict[str, Tensor]):
    """What a `preprocessing_fn` is given. `missing[name]` is true where a zero stands for an absent value."""

    missing: Mapping[str, Tensor]


@dataclass(frozen=True)
class MarkMissing(Operation):
    name = "missing"
    by_position = only_hashes = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType("bool", first.length)

    def compute(self, operands: Operands) -> Stack:
        return operands.result(operands.first.spelt_out(operands.first.absent))


@dataclass(frozen=True)
class PreprocessingFn(Operation):
    """Applies the graph that tensorflow-transform fitted. Its column holds all the results, for `FunctionOutput`s.

    It takes each feature, and then for each where it is missing. tensorflow-transform knows no bool and restricts
    names, so columns cross over as int64 and under numbers.
    """

    name = "preprocessing_fn"
    runs_user_code = True
    stacks = has_origin = False

    function: UserFunction
    code: str | None
    inputs: Specs
    outputs: Specs = field(default_factory=dict)
    connections: Mapping[str, Sequence[int]] = field(default_factory=dict, repr=False)
    """For each output, the positions of the inputs that the graph computes it from."""

    @classmethod
    def traced(cls, function: UserFunction, inputs: Specs) -> Self:
        """Traces the function once, to learn its outputs."""
        operation, outputs = cls(function, function.digest(), inputs), dict[str, Feature]()
        with blame(function):
            graph, arguments, results = operation._trace(outputs)
            if not outputs:
                raise ValueError("it returns no features")
        # An analyzer's result enters the graph as a placeholder, so the columns that it was fitted on are not found.
        upstream = {name: upstream_ops(results[f"out_{number}"]) for number, name in enumerate(sorted(outputs))}
        op_types = {op.type for ops in upstream.values() for op in ops}
        refuse_callbacks(function.key, op_types | library_op_types(graph.as_graph_def()))
        positions = {
            tensor.op: position
            for position, key in enumerate(operation.argument_specs())
            for tensor in tf.nest.flatten(arguments[key], expand_composites=True)
        }
        connections = {name: sorted({positions[op] for op in ops & positions.keys()}) for name, ops in upstream.items()}
        return replace(operation, outputs=outputs, connections=connections)

    def _trace(self, found: dict[str, Feature]) -> tuple[Any, Any, Any]:
        """It is the one use of tensorflow-transform's private API, which is pinned."""
        specs = {key: tensor_spec(spec) for key, spec in self.argument_specs().items()}
        from tensorflow_transform import impl_helper

        with tempfile.TemporaryDirectory() as folder:
            return impl_helper.trace_preprocessing_function(lambda each: self.call(each, found), specs, False, folder)

    def attach(self, features: Mapping[str, Column]) -> tuple[Column, dict[str, Column]]:
        """The column of the call, and the function's outputs. The `features` may still have absent values."""
        marks = (derive(MarkMissing(), column) for column in features.values())
        call = derive(self, *map(with_zeros, features.values()), *marks, name=self.function.attribute, entry=ENTRY)
        numbers = {name: number for number, name in enumerate(sorted(self.outputs))}
        outputs = {
            name: derive(FunctionOutput(name, numbers[name], spec, tuple(self.connections[name])), call, name=name)
            for name, spec in self.outputs.items()
        }
        return call, outputs

    def argument_specs(self) -> dict[str, Feature]:
        """The inputs of tensorflow-transform's graph."""
        values = [replace(spec, dtype="int64") if spec.dtype == "bool" else spec for spec in self.inputs.values()]
        marks = [Feature("int64", spec.length) for spec in self.inputs.values()]
        return {f"in_{number}": spec for number, spec in enumerate([*values, *marks])}

    def arguments(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.argument_specs(), map(_without_bool, tensors), strict=True))

    def call(self, tensors: Mapping[str, Tensor], found: dict[str, Feature] | None = None) -> dict[str, Tensor]:
        """The function that tensorflow-transform is given. The outputs' types go into `found`."""
        features, missing = Features(), {}
        for number, (name, spec) in enumerate(self.inputs.items()):
            values = tensors[f"in_{number}"]
            features[name] = tf.cast(values, tf.bool) if spec.dtype == "bool" else values
            missing[name] = tf.cast(tensors[f"in_{len(self.inputs) + number}"], tf.bool)
        features.missing = missing
        results = {name: conform(name, tensor) for name, tensor in self.function.load()(features).items()}
        if found is not None:
            found.update({name: spec for name, (_, spec) in results.items()})
        return {f"out_{number}": _without_bool(results[name][0]) for number, name in enumerate(sorted(results))}

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Stack:
        function = operands.run.fit.function
        with tf.device("/CPU:0"):
            tensors = [to_tensors(each.stack, each.type)[0] for each in (operands.first, *operands.others)]
            return Stack(operands.xp.tracked(function).transform_fn(self.arguments(tensors)))

    def definition(self) -> Mapping[str, Any]:
        return {"function": self.function.attribute, "code": self.code, "features": list(self.inputs)}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"apply {self.function.name}"


@dataclass(frozen=True)
class FunctionOutput(Operation):
    """One of the results of a `PreprocessingFn`."""

    name = "output"
    stacks = has_origin = False
    is_opaque = True

    output: str
    number: int
    spec: Feature
    connected: tuple[int, ...]

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType(self.spec.dtype, self.spec.length, self.spec.scalar)

    def parents(self, column: Column) -> Sequence[Column]:
        return [column.inputs[0].inputs[position] for position in self.connected]

    def unfilled(self, column: Column) -> Sequence[Column]:
        """The single values that it is made from, unless the function looks at whether they are missing."""
        arguments = column.inputs[0].inputs
        count = len(arguments) // 2
        blind = (arguments[at] for at in self.connected if at < count and at + count not in self.connected)
        return [each for argument in blind if argument.type.length == 1 for each in argument.unfilled]

    def cardinality(self, column: Column, fit: Fit) -> int | None:
        return fit.statistics.get(ENTRY, {}).get("cardinalities", {}).get(self.output)

    def compute(self, operands: Operands) -> Stack:
        with tf.device("/CPU:0"):
            tensor = operands.values[f"out_{self.number}"]
            tensor = tensor if self.spec.ragged else tf.ensure_shape(tensor, self.spec.shape)
            return from_tensor(operands.xp, tf.cast(tensor, tf.bool) if self.spec.dtype == "bool" else tensor)

    def definition(self) -> Mapping[str, Any]:
        return {"name": self.output}


def _without_bool(tensor: Tensor) -> Tensor:
    return tf.cast(tensor, tf.int64) if tensor.dtype == tf.bool else tensor
