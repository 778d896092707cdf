"""Deciding each row's split. `SPLIT` holds an index into the plan's split names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from recprep.schemas.config import Splits
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Feature, Field, Scalar
from recprep.transforms.core import hashing
from recprep.transforms.core.absent import is_missing, reject_absent
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import FILTERED, SPLIT, Batch, FieldStep, Specs, Step
from recprep.transforms.rows.events import SplitByRank
from recprep.transforms.rows.filter import drop_rows, literal, needs_milliseconds
from recprep.transforms.rows.identity import Key
from recprep.transforms.rows.times import require_time


def _bounds_reached(values: Tensor, bounds: Sequence[Scalar]) -> Tensor:
    return tf.reduce_sum(tf.cast(values >= tf.constant(bounds, values.dtype), tf.int64), axis=1, keepdims=True)


@dataclass(frozen=True)
class SplitByHash(Step):
    """Rows with equal keys land in the same split, in this job and in any later one with the same seed."""

    key: Key
    fractions: tuple[float, ...]
    identity: Key | None = None
    """Decides for the rows that lack the key, which would otherwise all land in one split."""

    @property
    def reads(self) -> Sequence[str]:
        return [*self.key.fields, *(self.identity.fields if self.identity else ())]

    def writes(self, specs: Specs) -> Specs:
        return {SPLIT: Feature("int64")}

    def apply(self, batch: Batch) -> None:
        hashes = self.key.hash(batch, "split")
        if self.identity:
            keyless = tf.reduce_all([is_missing(batch.columns[name]) for name in self.key.fields], 0)
            hashes = tf.where(keyless, self.identity.hash(batch, "split"), hashes)
        draws = hashing.uniform(hashes)
        batch.columns[SPLIT] = _bounds_reached(draws, list(accumulate(self.fractions[:-1])))

    def __str__(self) -> str:
        return f"split {' : '.join(map(str, self.fractions))} by a hash of {self.key}"


@dataclass(frozen=True)
class SplitByTime(FieldStep):
    """A row belongs to the first split whose cut-off is later than its time. Rows past the last split are filtered."""

    cutoffs: tuple[Scalar, ...]
    splits: int
    dated: bool = False
    as_written: tuple[str, ...] = ()

    def writes(self, specs: Specs) -> Specs:
        return {SPLIT: Feature("int64"), FILTERED: Feature("bool")}

    def apply(self, batch: Batch) -> None:
        reject_absent(batch, self.field, "absent split time", "the time that decides the row's split is absent")
        batch.columns[SPLIT] = _bounds_reached(batch.columns[self.field], self.cutoffs)
        drop_rows(batch, batch.columns[SPLIT] >= self.splits, self.field if self.dated else None)

    def __str__(self) -> str:
        return f"split where {self.field} reaches {', '.join(self.as_written)}"


def split_rows(
    splits: Splits | None, identity: Key, specs: Specs, fields: Mapping[str, Field] | None = None
) -> list[Step]:
    if splits and splits.fractions:
        key = Key.of_fields("splits.key", splits.key, identity.seed, specs) if splits.key else identity
        known = splits.key and all(name in specs for name in identity.fields)
        return [SplitByHash(key, tuple(splits.fractions.values()), identity if known else None)]
    if splits and (held := splits.leave_last):
        return [SplitByRank(held.by, held.test, held.valid)]
    if not (splits and splits.until and splits.time):
        return []
    require_time("splits.time", splits.time, specs)
    field = (fields or {}).get(splits.time, Field(splits.time, "int64"))
    cutoffs = [literal(f"splits.until.{name}", text, field) for name, text in splits.until.items() if text]
    if not all(list(splits.until.values())[:-1]) or any(low >= high for low, high in pairwise(map(int, cutoffs))):
        raise ConfigError("splits.until: the cut-offs must ascend, and only the last may be null")
    dated = any(needs_milliseconds(text, field) for text in splits.until.values() if text)
    return [SplitByTime(splits.time, tuple(cutoffs), len(splits.until), dated, (*filter(None, splits.until.values()),))]
