"""Checking labels, and making new ones by a threshold, a list of values or a function of the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, Scalar
from recprep.schemas.names import listed
from recprep.transforms.core.absent import FillAbsent, has_no_value, is_missing, missing_value
from recprep.transforms.core.column import Column, Literals, Operation, derive
from recprep.transforms.core.fit import MISSING_ID
from recprep.transforms.core.functions import UserFunction, blame, conform, upstream_ops
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operand, Operands, Stack
from recprep.transforms.core.types import FLAG, INTEGER, ColumnType
from recprep.transforms.rows.filter import is_among


def is_positive(labels: Tensor) -> Tensor:
    """Whether any of a row's values is above 0, as `[labels, rows, 1]`."""
    return tf.reduce_any(labels if labels.dtype == tf.bool else labels > 0, axis=-1, keepdims=True)


def _reject_non_finite(operands: Operands, labels: Operand) -> None:
    if labels.values.dtype.is_floating:
        operands.reject(labels, ~tf.math.is_finite(labels.values), "non-finite label", "the label is {}")


@dataclass(frozen=True)
class CheckLabel(FillAbsent):
    """A row whose label is absent, with no default, or is not finite, is bad."""

    untyped: bool = False
    """Whether the label was declared as text, so that nobody chose to have it rounded to float32."""

    def compute(self, operands: Operands) -> Tensor:
        labels, values = operands.first, operands.values
        if self.untyped:
            detail = "the label {} is too large to be exact; declare it INT64 if it is an id or a count, or else FLOAT"
            operands.reject(labels, (tf.abs(values) >= 2**24) & ~has_no_value(values), "inexact label", detail, True)
        detail = "the label is absent; if the log leaves out zeros, give it `default_val: 0`"
        operands.reject(labels, is_missing(values), "absent label", detail)
        _reject_non_finite(operands, labels)
        return super().compute(operands)


@dataclass(frozen=True)
class CheckFeatureLabel(Operation):
    """A row is bad if it lacks a value that its label is made of. The label would be a zero or an id that says so."""

    name = "has_label"
    can_reject = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Tensor:
        values, splits = operands.values, operands.first.stack.splits
        if splits is not None:
            lacking = tf.equal(splits[1:], splits[:-1])[None, :, None]
        elif operands.first.type.is_id:
            lacking = tf.equal(values, MISSING_ID)
        else:
            lacking = has_no_value(values)
        detail = "the label is absent; give its field a `default_val`, or leave such rows out with a filter"
        operands.reject(Operand(Stack(lacking), FLAG, operands.first.names), lacking, "absent label", detail)
        return ~tf.reduce_any(lacking, 2, keepdims=True)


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

    def compute(self, operands: Operands) -> Tensor:
        values = operands.values if operands.values.dtype.is_floating else tf.cast(operands.values, tf.float64)
        return tf.cast(values >= tf.constant(self.threshold, values.dtype), tf.int64)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"label {names} 1 from {self.threshold:g} on"


@dataclass(frozen=True)
class Among(Operation):
    """An absent value stays absent."""

    name = "in"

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

    def compute(self, operands: Operands) -> Tensor:
        found = tf.cast(is_among(operands.values, self.values), tf.int64)
        return tf.where(is_missing(operands.values), missing_value(tf.int64), found)

    def definition(self) -> Mapping[str, Any]:
        return {"value": self.as_written}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"label {names} 1 for {listed(list(map(repr, self.values)))}"


@dataclass(frozen=True)
class ComputeLabel(Operation):
    """A function of one label, or of a dict of labels. Its inputs are those that the function's result depends on."""

    name = "label_function"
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

    def compute(self, operands: Operands) -> Tensor:
        (task,), rows = operands.first.names, tf.shape(operands.values)[1]
        argument = operands.values[0]
        if self.given:
            argument = {name: tf.zeros([rows, spec.length], spec.dtype) for name, spec in self.given.items()}
            inputs = (operands.first, *operands.others)
            argument |= {name: each.values[0] for name, each in zip(self.used, inputs, strict=True)}
        label = tf.reshape(_call(task, self.function, argument)[0], [1, rows, self.spec.length])
        _reject_non_finite(operands, Operand(Stack(label), self.result(FLAG), [task]))
        return label

    def definition(self) -> Mapping[str, Any]:
        return {"function": self.function.attribute, "code": self.code, "labels": self.given and list(self.used)}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"compute the label {names} with {self.function.name}"


def _call(task: str, function: UserFunction, argument: Any) -> tuple[Tensor, Feature]:
    with blame(function):
        return conform(task, function.load()(argument))
