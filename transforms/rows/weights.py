"""Step 1: the weights that undo the sampling that the input has already had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, weight_column
from recprep.schemas.steps import Task
from recprep.transforms.core.absent import is_missing
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.step import Batch, Fault, Specs, Step, listed
from recprep.transforms.rows.labels import is_positive

_RATES = {"pos_downsampling_rate", "neg_downsampling_rate"}


@dataclass(frozen=True)
class SourceWeights(Step):
    """Weighs a row 1/pos rate for a task where it is positive and 1/neg rate elsewhere, times its sample weight.

    >>> batch = Batch({"fav": tf.constant([[1], [0]])})
    >>> SourceWeights({"fav": Task(neg_downsampling_rate=0.25)}).apply(batch)
    >>> batch.columns["weight/fav"].numpy().tolist()
    [1.0, 4.0]
    """

    tasks: Mapping[str, Task]
    sample_weight: str | None = None
    column: str | None = None
    """Where the sample weight stands, if a label has taken its name."""

    @property
    def reads(self) -> Sequence[str]:
        return [*self.tasks, *filter(None, [self.column or self.sample_weight])]

    def writes(self, specs: Specs) -> Specs:
        return {weight_column(task): Feature("float32", scalar=True) for task in self.tasks}

    def apply(self, batch: Batch) -> None:
        rates = [[task.pos_downsampling_rate, task.neg_downsampling_rate] for task in self.tasks.values()]
        if_positive, otherwise = (tf.constant([[[1 / rate]] for rate in side]) for side in zip(*rates, strict=True))
        positive = tf.stack([is_positive(batch.columns[task]) for task in self.tasks])
        weights = tf.where(positive, if_positive, otherwise)
        if self.sample_weight:
            given, names = batch.stack([self.column or self.sample_weight]), [self.sample_weight]
            factor = tf.cast(given.values, tf.float32)
            fault = Fault("bad sample weight", names, "the weight is absent or not finite")
            batch.reject(fault, given, is_missing(given.values))
            fault = Fault("bad sample weight", names, "the weight is {}, but must be finite and not negative")
            batch.reject(fault, given, ~tf.math.is_finite(factor) | (factor < 0))
            weights *= factor
        batch.columns.update(zip(map(weight_column, self.tasks), tf.unstack(tf.squeeze(weights, 2)), strict=True))

    def __str__(self) -> str:
        times = f", times {self.sample_weight}" if self.sample_weight else ""
        return f"weigh {listed(list(self.tasks))} by the input's sampling rates{times}"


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
