"""Step 2: label rectification."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from recprep.schemas import steps
from recprep.schemas.features import Feature, Field
from recprep.transforms.core.absent import is_missing
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.step import Batch, Fault, Specs, Step, listed, require
from recprep.transforms.rows.labels import is_positive
from recprep.transforms.rows.times import require_milliseconds, require_time


def flipped_column(task: str) -> str:
    return f"\0flipped/{task}"


@dataclass(frozen=True)
class Rectification(Step):
    """A label keeps its value only if it is above 0, and impression and engagement came within the window.

    >>> times = {"served": [5, 5], "seen": [6, 6], "liked_at": [14, 15], "like": [1, 1]}
    >>> batch = Batch({name: tf.constant(values, tf.int64, [2, 1]) for name, values in times.items()})
    >>> Rectification(10, "served", "seen", {"like": "liked_at"}).apply(batch)
    >>> batch.columns["like"].numpy().tolist()
    [[1], [0]]
    """

    window_ms: int
    served: str
    impressed: str
    engaged: Mapping[str, str]
    converted: Collection[str] = ()
    """The `TIME` fields, whose unit was checked as they were read."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Where a time stands, if a label has taken its name."""

    @property
    def _times(self) -> list[str]:
        return [self.served, self.impressed, *self.engaged.values()]

    def _columns(self, times: Sequence[str]) -> list[str]:
        return [self.columns.get(name, name) for name in times]

    @property
    def reads(self) -> Sequence[str]:
        return [*self._columns(self._times), *self.engaged]

    def writes(self, specs: Specs) -> Specs:
        return {task: specs[task] for task in self.engaged} | dict.fromkeys(
            map(flipped_column, self.engaged), Feature("bool")
        )

    def apply(self, batch: Batch) -> None:
        if integers := [name for name in self._times if name not in self.converted]:
            require_milliseconds(batch, self._columns(integers), shown=integers)
        times, served = batch.stack(self._columns(self._times)).values, batch.stack(self._columns([self.served]))
        _, seen, *engaged = tf.unstack(is_missing(times) | (times < served.values + self.window_ms))
        positives = []
        for task, engaged_in_time in zip(self.engaged, engaged, strict=True):
            label, in_time = batch.columns[task], seen & engaged_in_time
            positives.append(is_positive(label))
            batch.columns[flipped_column(task)] = positives[-1] & ~in_time
            above_zero = label if label.dtype == tf.bool else label > 0
            batch.columns[task] = tf.where(above_zero & in_time, label, tf.zeros((), label.dtype))
        fault = Fault("no served time", [self.served], "a positive row's served time is absent or not above 0")
        batch.reject(fault, served, tf.reduce_any(positives, 0, keepdims=True) & (served.values <= 0))

    def __str__(self) -> str:
        return f"rectify {listed(list(self.engaged))} to {self.window_ms / 3_600_000:g} h after {self.served}"


def rectify_labels(
    config: steps.RectifyLabels, labels: Specs, specs: Specs, fields: Mapping[str, Field] | None = None
) -> list[Rectification]:
    key, engaged = "preprocess.rectify_labels", config.label_to_engaged_timestamp_field
    for name in ("served_timestamp_field", "impressed_timestamp_field"):
        require_time(f"{key}.{name}", getattr(config, name), specs)
    for task, time in engaged.items():
        require(f"{key}.label_to_engaged_timestamp_field", task, labels, "int64", "float32", "bool")
        require_time(f"{key}.label_to_engaged_timestamp_field.{task}", time, specs)
    window = math.ceil(Decimal(repr(config.label_rectification_window_in_hours)) * 3_600_000)
    converted = [name for name, each in (fields or {}).items() if each.clock]
    step = Rectification(window, config.served_timestamp_field, config.impressed_timestamp_field, engaged, converted)
    return [step] if engaged else []
