"""Step 1: the weights that undo the sampling that the input has already had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recprep.schemas.errors import ConfigError
from recprep.schemas.names import listed
from recprep.schemas.steps import Task
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.rows.labels import is_positive

WEIGHT = ColumnType("float32", scalar=True)

_RATES = {"pos_downsampling_rate", "neg_downsampling_rate"}


@dataclass(frozen=True)
class SourceWeight(Operation):
    """Weighs a row by the inverse of the rate at which rows with its label were kept, times its second input.

    >>> from recprep.transforms.core.on_arrow import evaluate
    >>> evaluate(SourceWeight(1.0, 0.25), [[1], [0]])
    [1.0, 4.0]
    """

    name = "weight"

    positive_rate: float
    negative_rate: float

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return WEIGHT

    def compute(self, operands: Operands) -> Stack:
        xp, by_label = operands.xp, np.array([1 / self.negative_rate, 1 / self.positive_rate], np.float32)
        weights = xp.take(by_label, xp.astype(is_positive(operands.first), "int64"))
        for given in operands.others:
            factor, reason = xp.astype(given.values, "float32"), "bad sample weight"
            operands.reject_marked(given, given.absent, reason, "the weight is absent or not finite")
            unusable = ~xp.isfinite(factor) | (factor < 0)
            operands.reject(given, unusable, reason, "the weight is {}, but must be finite and not negative")
            weights = weights * factor
        return Stack(weights)

    def describe(self, names: str, others: Sequence[str]) -> str:
        if self.positive_rate == self.negative_rate == 1:
            return f"weigh {names} by {others[0]}" if others else ""
        times = f", times {others[0]}" if others else ""
        return f"weigh {names} by the input's sampling rates{times}"


def source_weight(name: str, task: Task, label: Column, sample_weight: Column | None) -> Column:
    operation = SourceWeight(task.pos_downsampling_rate, task.neg_downsampling_rate)
    factors = [sample_weight] if sample_weight else []
    return derive(operation, label, *factors, name=name)


def inherit_weights(derived: Mapping[str, Task], logged: Mapping[str, Task]) -> dict[str, str]:
    """For each derived task that states no rates, the logged task by whose label the input was sampled, if any."""
    sampled = [name for name, task in logged.items() if task.pos_downsampling_rate * task.neg_downsampling_rate < 1]
    heirs = [name for name, task in derived.items() if not task.model_fields_set & _RATES]
    if heirs and len(sampled) > 1:
        raise ConfigError(
            f"tasks.{heirs[0]}: the input was sampled for each of {listed(sampled)}, so this task's weights are "
            "not known. Give it a pos_downsampling_rate and a neg_downsampling_rate of its own"
        )
    return dict.fromkeys(heirs, sampled[0]) if sampled else {}
