"""Step 0 and its end: renaming, defaults, and zeros for what is still absent when features are stored."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from recprep.schemas.features import MISSING, Field, Scalar
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Batch, ElementwiseStep, Fault, Specs, Stack, Step, listed, stackable


def marker(dtype: Any) -> Scalar:
    return MISSING[{"string": "bytes", "float64": "float32"}.get(dtype.name, dtype.name)]


def missing_value(dtype: Any) -> Tensor:
    return tf.constant(marker(dtype), dtype)


def is_missing(values: Tensor) -> Tensor:
    return tf.equal(values, missing_value(values.dtype))


def reject_absent(batch: Batch, name: str, reason: str, detail: str) -> None:
    stack = batch.stack([name])
    batch.reject(Fault(reason, [name], detail), stack, is_missing(stack.values))


def fill(values: Tensor, filler: Scalar | None = None) -> Tensor:
    """Replaces absent values, by default with zero or empty bytes."""
    if filler is None:
        filler = b"" if values.dtype == tf.string else 0
    return tf.where(is_missing(values), tf.constant(filler, values.dtype), values)


@dataclass(frozen=True)
class Rename(Step):
    """Gives columns further names, all at once, so that two may swap."""

    sources: Mapping[str, str]
    """New name to old."""

    @property
    def reads(self) -> Sequence[str]:
        return list(self.sources.values())

    def writes(self, specs: Specs) -> Specs:
        return {name: specs[source] for name, source in self.sources.items()}

    def apply(self, batch: Batch) -> None:
        batch.columns.update({name: batch.columns[source] for name, source in self.sources.items()})

    def only(self, wanted: Collection[str]) -> Self:
        return replace(self, sources={name: source for name, source in self.sources.items() if name in wanted})

    def __str__(self) -> str:
        renames = [f"{old} to {new}" for new, old in self.sources.items() if "\0" not in old + new]
        return f"rename {listed(renames)}" if renames else ""


@dataclass(frozen=True)
class IgnoreValue(ElementwiseStep):
    """Makes a value count as absent, and takes it out of variable-length lists."""

    value: Scalar

    def apply(self, batch: Batch) -> None:
        column = batch.columns[self.names[0]]
        if not isinstance(column, tf.RaggedTensor):
            return super().apply(batch)
        batch.columns[self.names[0]] = tf.ragged.boolean_mask(column, column.with_values(self._kept(column.values)))
        return None

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        return tf.where(self._kept(stack.values), stack.values, missing_value(stack.values.dtype))

    def _kept(self, values: Tensor) -> Tensor:
        if isinstance(self.value, float) and not math.isfinite(self.value):  # Reading has made these missing.
            return tf.math.is_finite(values) & ~is_missing(values)
        return tf.not_equal(values, tf.constant(self.value, values.dtype))

    def __str__(self) -> str:
        return f"ignore {self.value!r} in {listed(self.names)}"


@dataclass(frozen=True)
class UseDefault(ElementwiseStep):
    value: Scalar

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        return fill(stack.values, self.value)

    def __str__(self) -> str:
        return f"default {listed(self.names)} to {self.value!r}"


@dataclass(frozen=True)
class FillAbsent(ElementwiseStep):
    """Stores what is still absent as zeros or empty bytes."""

    dtype: str

    def compute(self, stack: Stack, batch: Batch) -> Tensor:
        if stack.values.dtype == tf.bool:
            return stack.values
        filled = fill(stack.values)
        return tf.not_equal(filled, 0) if self.dtype == "bool" else filled


def rename_fields(fields: Mapping[str, Field]) -> Step:
    """Gives stored columns the names by which `fields` is keyed."""
    return Rename({name: field.name for name, field in fields.items() if name != field.name})


def ignore_values(fields: Mapping[str, Field], specs: Specs) -> list[Step]:
    ignored = {name: field.ignore for name, field in fields.items() if field.ignore is not None}
    return [IgnoreValue(names, value) for names, value in stackable(ignored, specs)]


def fill_defaults(fields: Mapping[str, Field], specs: Specs) -> list[Step]:
    defaults = {name: field.default for name, field in fields.items() if field.default is not None}
    return [UseDefault(names, value) for names, value in stackable(defaults, specs)]


def use_defaults(fields: Mapping[str, Field], specs: Specs) -> list[Step]:
    return [*ignore_values(fields, specs), *fill_defaults(fields, specs)]


def fill_absent(specs: Specs) -> list[Step]:
    return [FillAbsent(*group) for group in stackable({name: spec.dtype for name, spec in specs.items()}, specs)]
