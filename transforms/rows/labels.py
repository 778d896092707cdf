"""Checking labels, and making new ones with the user's functions."""

from collections.abc import Sequence
from dataclasses import dataclass

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, Scalar
from recprep.transforms.core.absent import FillAbsent, is_missing, missing_value
from recprep.transforms.core.functions import UserFunction, blame, conform
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import ORDINAL, Batch, ElementwiseStep, Fault, Specs, Stack, Step, listed


def is_positive(label: Tensor) -> Tensor:
    """Whether any of a row's values is above 0, as `[rows, 1]`."""
    return tf.reduce_any(label if label.dtype == tf.bool else label > 0, axis=-1, keepdims=True)


def as_logged(task: str) -> str:
    """The column that keeps a label's field as it was, since the label takes the task's name."""
    return f"\0logged/{task}"


def _reject_non_finite(batch: Batch, names: Sequence[str], labels: Stack) -> None:
    if labels.values.dtype.is_floating:
        batch.reject(Fault("non-finite label", names, "the label is {}"), labels, ~tf.math.is_finite(labels.values))


@dataclass(frozen=True)
class CheckLabels(FillAbsent):
    """A row whose label is absent, with no default, or is not finite, is bad."""

    untyped: bool = False
    """Whether the labels were declared as text, so that nobody chose to have them rounded to float32."""

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        if self.untyped:
            detail = "the label {} is too large to be exact; declare it INT64 if it is an id or a count, or else FLOAT"
            large = (tf.abs(stack.values) >= 2**24) & tf.math.is_finite(stack.values) & ~is_missing(stack.values)
            batch.reject(Fault("inexact label", self.names, detail, fatal=True), stack, large)
        fault = Fault(
            "absent label", self.names, "the label is absent; if the log leaves out zeros, give it `default_val: 0`"
        )
        batch.reject(fault, stack, is_missing(stack.values))
        _reject_non_finite(batch, self.names, stack)
        return super().compute(stack, batch)


@dataclass(frozen=True)
class AtLeast(ElementwiseStep):
    threshold: float

    def writes(self, specs: Specs) -> Specs:
        return {name: Feature("int64", specs[name].length) for name in self.names}

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        values = stack.values if stack.values.dtype.is_floating else tf.cast(stack.values, tf.float64)
        return tf.cast(values >= tf.constant(self.threshold, values.dtype), tf.int64)

    def __str__(self) -> str:
        return f"label {listed(self.names)} 1 from {self.threshold:g} on"


@dataclass(frozen=True)
class Among(ElementwiseStep):
    """An absent value stays absent."""

    values: tuple[Scalar, ...]

    def writes(self, specs: Specs) -> Specs:
        return dict.fromkeys(self.names, Feature("int64"))

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        found = tf.reduce_any(tf.equal(stack.values, tf.constant(self.values, stack.values.dtype)), 2, keepdims=True)
        return tf.where(is_missing(stack.values), missing_value(tf.int64), tf.cast(found, tf.int64))

    def __str__(self) -> str:
        return f"label {listed(self.names)} 1 for {listed(list(map(repr, self.values)))}"


@dataclass(frozen=True)
class Ones(Step):
    """Stands in for a label that is not known until the features are."""

    name: str

    @property
    def reads(self) -> Sequence[str]:
        return [ORDINAL]

    def writes(self, specs: Specs) -> Specs:
        return {self.name: Feature("int64")}

    def apply(self, batch: Batch) -> None:
        batch.columns[self.name] = tf.ones_like(batch.columns[ORDINAL])


@dataclass(frozen=True)
class ComputeLabel(Step):
    """Sets a label to a function of itself, or of the dict of the labels in `others`."""

    task: str
    function: UserFunction
    others: tuple[str, ...] | None
    spec: Feature

    @classmethod
    def traced(cls, task: str, function: UserFunction, others: tuple[str, ...] | None, specs: Specs) -> "ComputeLabel":
        """Traces the function once, to learn the label's dtype and length."""
        inputs = {name: tf.TensorSpec(specs[name].shape, specs[name].dtype) for name in others or [task]}
        found = []
        tracer = tf.function(lambda labels: found.append(_call(task, function, others, labels)[1]), autograph=False)
        tracer.get_concrete_function(inputs)
        if found[0].ragged or found[0].dtype == "bytes":
            raise ConfigError(f"{function.key}: a label must be numbers of a fixed length, not {found[0]}")
        return cls(task, function, others, Feature(found[0].dtype, found[0].length))

    @property
    def reads(self) -> Sequence[str]:
        return self.others or [self.task]

    def writes(self, specs: Specs) -> Specs:
        return {self.task: self.spec}

    def apply(self, batch: Batch) -> None:
        label, _ = _call(self.task, self.function, self.others, batch.columns)
        batch.columns[self.task] = tf.reshape(label, [tf.shape(batch.columns[self.reads[0]])[0], self.spec.length])
        _reject_non_finite(batch, [self.task], batch.stack([self.task]))

    def __str__(self) -> str:
        return f"compute the label {self.task} with {self.function.name}"


def _call(
    task: str, function: UserFunction, others: Sequence[str] | None, labels: dict[str, Tensor]
) -> tuple[Tensor, Feature]:
    with blame(function):
        return conform(task, function.load()({name: labels[name] for name in others} if others else labels[task]))
