"""Step 3: negative downsampling. Every positive row stays, and one in so many others at that many times the weight."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas import steps
from recprep.schemas.errors import ConfigError
from recprep.schemas.names import listed
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import FLAG, ColumnType
from recprep.transforms.rows.filter import fails_any
from recprep.transforms.rows.identity import Identity
from recprep.transforms.rows.labels import is_positive


@dataclass(frozen=True)
class IsSampled(Operation):
    """Whether none of the labels is positive. With a `split`, the last input is the row's split, and must be that."""

    name = "is_sampled"
    stacks = False

    split: int | None

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Stack:
        inputs = [operands.first, *operands.others]
        in_split = True if self.split is None else inputs.pop().values == self.split
        return Stack(~functools.reduce(operator.or_, map(is_positive, inputs)) & in_split)


@dataclass(frozen=True)
class SampledOut(Operation):
    """Whether a row that is sampled loses its draw, which is the hash in the second input."""

    name = "sampled_out"

    multiplier: float

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Array:
        return operands.values & (hashing.uniform(operands.xp, operands.others[0].values) >= 1 / self.multiplier)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"keep 1 in {self.multiplier:g} train rows without {names}, by {others[0]}"


@dataclass(frozen=True)
class Reweigh(Operation):
    """Multiplies the weight of a row that is sampled, as the second input says."""

    name = "reweigh"

    multiplier: float

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return first

    def compute(self, operands: Operands) -> Array:
        weights = operands.values
        return operands.xp.where(operands.others[0].values, weights * self.multiplier, weights)


def engagements(config: steps.DownsampleNegatives, labels: Mapping[str, Column]) -> dict[str, Column]:
    """The labels of which one must be positive for a row to stay in any case."""
    key = "preprocess.downsample_negatives"
    if not labels:
        raise ConfigError(f"{key}: there are no tasks, so no row is a positive")
    if config.num_engagements not in (None, len(labels)):
        raise ConfigError(f"{key}.num_engagements: it is {config.num_engagements}, but there are {len(labels)} tasks")
    return {task: require(f"{key}.engagements_list", task, labels) for task in config.engagements_list or labels}


def is_engaged(labels: Mapping[str, Column]) -> Column:
    """Whether one of a row's `engagements` is positive."""
    return fails_any([derive(IsSampled(None), *labels.values())])


def downsample_negatives(
    config: steps.DownsampleNegatives,
    labels: Mapping[str, Column],
    weights: Mapping[str, Column],
    identity: Identity,
    only: tuple[Column, int] | None = None,
    of_group: Column | None = None,
) -> tuple[Column, dict[str, Column]]:
    """Which rows are sampled out, and the new `weights`. `only` is the rows' split, and the one that is sampled.

    Where whole groups are sampled, the `identity` is the group's, and `of_group` is positive if any of its rows is.
    """
    tasks = engagements(config, labels)
    inputs = [of_group] if of_group else list(tasks.values())
    if only:
        inputs.append(only[0])
    sampled = derive(IsSampled(only[1] if only else None), *inputs, name=listed(list(tasks)))
    sampled_out = derive(SampledOut(config.multiplier), sampled, identity.hash("downsample"))
    return sampled_out, {name: derive(Reweigh(config.multiplier), each, sampled) for name, each in weights.items()}
