"""Step 2: label rectification."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from recprep.schemas import steps
from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.stack import Stack, either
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

    >>> from recprep.transforms.core.on_arrow import evaluate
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

    def compute(self, operands: Operands) -> Stack:
        for times in operands.others:
            require_milliseconds(operands, times)
        xp, labels, (served, *later) = operands.xp, operands.first, operands.others
        start = served.stack.filled(xp)
        seen, engaged = (either(each.absent, each.values < start + self.window_ms) for each in later)
        unserved = xp.any(is_positive(labels), 0) & (start <= 0)
        detail = "a positive row's served time is absent or not above 0"
        operands.reject_marked(served, unserved, "no served time", detail)
        return Stack(xp.replace(labels.values, ~((labels.numbers > 0) & seen & engaged), 0), labels.absent)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"rectify {names} to {self.window_ms / 3_600_000:g} h after {others[0]}"


@dataclass(frozen=True)
class Flipped(Operation):
    """Whether a label was positive, and is no longer so in the second input."""

    name = "flipped"

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Stack:
        return Stack(is_positive(operands.first) & ~is_positive(operands.others[0]))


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
