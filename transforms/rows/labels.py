"""Checking labels, and making new ones by a threshold, a list of values or a function of the user's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, Scalar
from recprep.schemas.names import listed
from recprep.transforms.core.absent import FillAbsent
from recprep.transforms.core.column import Column, Literals, Operation, derive
from recprep.transforms.core.fit import MISSING_ID
from recprep.transforms.core.functions import UserFunction, blame, conform, upstream_ops
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operand, Operands
from recprep.transforms.core.tensors import from_tensor, to_tensors
from recprep.transforms.core.types import FLAG, INTEGER, ColumnType
from recprep.transforms.rows.filter import comparable, is_among


def is_positive(labels: Operand) -> Array:
    """Whether any of a row's values is above 0, as `[labels, rows, 1]`."""
    return labels.xp.any(labels.stack.among_present(labels.numbers > 0), 2)


def _reject_non_finite(operands: Operands, labels: Operand) -> None:
    if labels.is_float:
        operands.reject(labels, ~operands.xp.isfinite(labels.values), "non-finite label", "the label is {}")


@dataclass(frozen=True)
class CheckLabel(FillAbsent):
    """A row whose label is absent, with no default, or is not finite, is bad."""

    name = "checked_label"

    untyped: bool = False
    """Whether the label was declared as text, so that nobody chose to have it rounded to float32."""

    def compute(self, operands: Operands) -> Stack:
        labels, xp = operands.first, operands.xp
        if self.untyped:
            detail = "the label {} is too large to be exact; declare it INT64 if it is an id or a count, or else FLOAT"
            size = xp.abs(labels.numbers)
            operands.reject(labels, (size >= 2**24) & (size < math.inf), "inexact label", detail, fatal=True)
        detail = "the label is absent; if the log leaves out zeros, give it `default_val: 0`"
        operands.reject_marked(labels, labels.absent, "absent label", detail)
        _reject_non_finite(operands, labels)
        return super().compute(operands)


@dataclass(frozen=True)
class CheckFeatureLabel(Operation):
    """A row is bad if it lacks a value that its label is made of. The label would be a zero or an id that says so."""

    name = "has_label"
    can_reject = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Stack:
        first, splits = operands.first, operands.first.stack.splits
        if splits is not None:
            lacking = (splits[1:] == splits[:-1])[None, :, None]
        elif first.type.is_id:
            lacking = first.values == MISSING_ID
        else:
            lacking = first.spelt_out(first.lacks_value())
        detail = "the label is absent; give its field a `default_val`, or leave such rows out with a filter"
        operands.reject_marked(first._replace(stack=Stack(lacking)), lacking, "absent label", detail)
        return Stack(~operands.xp.any(lacking, 2))


@dataclass(frozen=True)
class AtLeast(Operation):
    name = "at_least"
    by_position = True

    threshold: float

    @property
    def thresholds(self) -> Sequence[Scalar]:
        return [self.threshold]

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType("int64", first.length)

    def compute(self, operands: Operands) -> Array:
        return operands.xp.astype(comparable(operands.first, [float(self.threshold)]) >= self.threshold, "int64")

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"label {names} 1 from {self.threshold:g} on"


@dataclass(frozen=True)
class Among(Operation):
    """An absent value stays absent."""

    name = "in"
    only_hashes = True

    values: tuple[Scalar, ...]
    as_written: Literals

    @property
    def thresholds(self) -> Sequence[Scalar]:
        return self.values

    @property
    def tested_values(self) -> Literals:
        return self.as_written

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return INTEGER

    def compute(self, operands: Operands) -> Array:
        return operands.xp.astype(is_among(operands, self.values), "int64")

    def definition(self) -> Mapping[str, Any]:
        return {"value": self.as_written}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"label {names} 1 for {listed(list(map(repr, self.values)))}"


@dataclass(frozen=True)
class ComputeLabel(Operation):
    """A function of one label, or of a dict of labels. Its inputs are those that the function's result depends on."""

    name = "label_function"
    runs_user_code = True
    stacks = False

    function: UserFunction
    code: str | None
    given: Mapping[str, Feature] | None
    """The labels of the dict, or None for a function of one."""
    used: tuple[str, ...]
    spec: Feature

    @classmethod
    def attach(cls, task: str, function: UserFunction, labels: Mapping[str, Column], as_dict: bool) -> Column:
        """Traces the function once, to learn the label's type and which of the `labels` it uses."""
        found: dict[str, Any] = {}

        def trace(tensors: dict[str, Tensor]) -> None:
            result, found["spec"] = _call(task, function, tensors if as_dict else tensors[task])
            upstream = upstream_ops(result)
            found["used"] = tuple(name for name in labels if tensors[name].op in upstream)

        specs = {name: Feature(label.type.dtype, label.type.length) for name, label in labels.items()}
        signature = {name: tf.TensorSpec(spec.shape, spec.dtype) for name, spec in specs.items()}
        tf.function(trace, autograph=False).get_concrete_function(signature)
        spec, used = found["spec"], found["used"] or tuple(labels)[:1]
        if spec.ragged or spec.dtype == "bytes":
            raise ConfigError(f"{function.key}: a label must be numbers of a fixed length, not {spec}")
        operation = cls(function, function.digest(), specs if as_dict else None, used, spec)
        return derive(operation, *(labels[name] for name in used), name=task)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType(self.spec.dtype, self.spec.length)

    def compute(self, operands: Operands) -> Stack:
        inputs = (operands.first, *operands.others)
        with tf.device("/CPU:0"):
            function = operands.once(lambda: self._traced(inputs))
            label = from_tensor(operands.xp, function(*(to_tensors(each.stack, each.type)[0] for each in inputs)))
        _reject_non_finite(operands, Operand(label, self.result(FLAG), operands.first.names, operands.xp))
        return label

    def _traced(self, inputs: Sequence[Operand]) -> Any:
        (task,) = inputs[0].names

        def call(*tensors: Tensor) -> Tensor:
            if not self.given:
                return _call(task, self.function, tensors[0])[0]
            rows = tf.shape(tensors[0])[0]
            zeros = {name: tf.zeros([rows, spec.length], spec.dtype) for name, spec in self.given.items()}
            return _call(task, self.function, zeros | dict(zip(self.used, tensors, strict=True)))[0]

        specs = (tf.TensorSpec(each.type.shape, each.type.dtype) for each in inputs)
        return tf.function(call, autograph=False).get_concrete_function(*specs)

    def definition(self) -> Mapping[str, Any]:
        return {"function": self.function.attribute, "code": self.code, "labels": self.given and list(self.used)}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"compute the label {names} with {self.function.name}"


def _call(task: str, function: UserFunction, argument: Any) -> tuple[Tensor, Feature]:
    with blame(function):
        return conform(task, function.load()(argument))
