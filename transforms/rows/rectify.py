"""Step 2: label rectification."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from recprep.schemas import steps
from recprep.transforms.core.absent import is_missing
from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.times import require_milliseconds, require_time
from recprep.transforms.core.types import FLAG, NUMBERS, ColumnType
from recprep.transforms.rows.labels import is_positive

KEY = "preprocess.rectify_labels"


def flipped_column(task: str) -> str:
    return f"\0flipped/{task}"


@dataclass(frozen=True)
class Rectification(Operation):
    """A label keeps its value only if it is above 0, and impression and engagement came within the window.

    Its other inputs are the times of serving, impression and engagement.

    >>> from recprep.transforms.core.program import evaluate
    >>> evaluate(Rectification(10), [[1], [1]], [[5], [5]], [[6], [6]], [[14], [15]])
    [[1], [0]]
    """

    name = "rectify"
    by_position = True

    window_ms: int

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return first

    def in_full(self, column: Column) -> Column:
        return derive(self, column.inputs[0].in_full, *column.inputs[1:], name=column.name)

    def compute(self, operands: Operands) -> Tensor:
        for times in operands.others:
            require_milliseconds(operands, times)
        labels, (served, *later) = operands.values, operands.others
        seen, engaged = (is_missing(each.values) | (each.values < served.values + self.window_ms) for each in later)
        unserved = tf.reduce_any(is_positive(labels), 0, keepdims=True) & (served.values <= 0)
        operands.reject(served, unserved, "no served time", "a positive row's served time is absent or not above 0")
        above_zero = labels if labels.dtype == tf.bool else labels > 0
        return tf.where(above_zero & seen & engaged, labels, tf.zeros((), labels.dtype))

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"rectify {names} to {self.window_ms / 3_600_000:g} h after {others[0]}"


@dataclass(frozen=True)
class Flipped(Operation):
    """Whether a label was positive, and is no longer so in the second input."""

    name = "flipped"

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Tensor:
        return is_positive(operands.values) & ~is_positive(operands.others[0].values)


def window_ms(config: steps.RectifyLabels) -> int:
    return math.ceil(Decimal(repr(config.label_rectification_window_in_hours)) * 3_600_000)


def rectified(
    config: steps.RectifyLabels, task: str, labels: Mapping[str, Column], times: Mapping[str, Column]
) -> Column:
    key = f"{KEY}.label_to_engaged_timestamp_field"
    served = require_time(f"{KEY}.served_timestamp_field", config.served_timestamp_field, times)
    impressed = require_time(f"{KEY}.impressed_timestamp_field", config.impressed_timestamp_field, times)
    label = require(key, task, labels, *NUMBERS)
    engaged = require_time(f"{key}.{task}", config.label_to_engaged_timestamp_field[task], times)
    return derive(Rectification(window_ms(config)), label, served, impressed, engaged)
