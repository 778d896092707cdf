"""Step 3: negative downsampling."""

from collections.abc import Sequence
from dataclasses import dataclass

from recprep.schemas import steps
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, weight_column
from recprep.transforms.core import hashing
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.step import SAMPLED_OUT, SPLIT, Batch, Specs, Step, listed, require
from recprep.transforms.rows.identity import Key
from recprep.transforms.rows.labels import is_positive


@dataclass(frozen=True)
class Downsampling(Step):
    """Keeps every positive row, and one in `multiplier` others at that many times the weight.

    >>> batch = Batch({"id": tf.range(4, dtype=tf.int64)[:, None], "fav": tf.constant([[1], [0], [0], [0]])})
    >>> batch.columns["weight/fav"] = tf.ones(4)
    >>> Downsampling(2.0, ("fav",), ("fav",), Key(0, ("id",))).apply(batch)
    >>> batch.columns["weight/fav"].numpy().tolist(), bool(batch.columns[SAMPLED_OUT][0])
    ([1.0, 2.0, 2.0, 2.0], False)
    """

    multiplier: float
    engagements: tuple[str, ...]
    tasks: tuple[str, ...]
    identity: Key
    split: int | None = None
    """The only split to sample, where rows have a `SPLIT`."""

    @property
    def reads(self) -> Sequence[str]:
        split = [] if self.split is None else [SPLIT]
        identity = [*self.identity.fields, *self.identity.columns]
        return [*self.engagements, *map(weight_column, self.tasks), *identity, *split]

    def writes(self, specs: Specs) -> Specs:
        return {name: specs[name] for name in map(weight_column, self.tasks)} | {SAMPLED_OUT: Feature("bool")}

    def apply(self, batch: Batch) -> None:
        sampled = ~tf.reduce_any([is_positive(batch.columns[task]) for task in self.engagements], axis=0)
        if self.split is not None:
            sampled &= tf.equal(batch.columns[SPLIT], self.split)
        draws = hashing.uniform(self.identity.hash(batch, "downsample"))
        batch.columns[SAMPLED_OUT] = sampled & (draws >= tf.constant(1 / self.multiplier, tf.float64))
        names = list(map(weight_column, self.tasks))
        weights = batch.stack(names)
        batch.unstack(names, weights.holding(weights.values * tf.where(sampled, self.multiplier, 1.0)))

    def __str__(self) -> str:
        return f"keep 1 in {self.multiplier:g} train rows without {listed(self.engagements)}, by {self.identity}"


def downsample_negatives(
    config: steps.DownsampleNegatives, labels: Specs, identity: Key, split: int | None = None
) -> list[Downsampling]:
    key = "preprocess.downsample_negatives"
    if not labels:
        raise ConfigError(f"{key}: there are no tasks, so no row is a positive")
    if config.num_engagements not in (None, len(labels)):
        raise ConfigError(f"{key}.num_engagements: it is {config.num_engagements}, but there are {len(labels)} tasks")
    for task in config.engagements_list:
        require(f"{key}.engagements_list", task, labels)
    return [Downsampling(config.multiplier, tuple(config.engagements_list or labels), tuple(labels), identity, split)]
