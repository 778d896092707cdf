"""The row steps around joins: checking a row's time, picking events, and holding out each key's last rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas.features import Feature
from recprep.schemas.joins import EVENT_TIMES
from recprep.transforms.core.absent import is_missing, missing_value, reject_absent
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.step import FILTERED, SPLIT, Batch, Fault, FieldStep, Specs, Step, listed
from recprep.transforms.rows.times import require_milliseconds

TIME, LATE, KEYED, RANK, UNSEEN = (f"\0{name}" for name in ("time", "late", "keyed", "rank", "unseen"))
"""`UNSEEN` marks the rows that fail a condition which needs no join. No aggregate sees them."""
_ADVICE = "leave such rows out with a filter, `op: present`"


def label_value(task: str) -> str:
    return f"\0value/{task}"


@dataclass(frozen=True)
class CheckTimes(FieldStep):
    """Copies a field to `TIME`. A row without a time is bad."""

    is_integer: bool
    partners: str
    """The times that it is compared with, in words."""

    def writes(self, specs: Specs) -> Specs:
        return {TIME: Feature("int64")}

    def apply(self, batch: Batch) -> None:
        if self.is_integer:
            require_milliseconds(batch, [self.field], beside=self.partners)
        reject_absent(batch, self.field, "absent time", f"the time is absent; {_ADVICE}")
        times = batch.stack([self.field])
        fault = Fault("time out of range", [self.field], "{} ms is not a time between the years 1831 and 2387")
        batch.reject(fault, times, (times.values < EVENT_TIMES[0]) | (times.values > EVENT_TIMES[1]))
        batch.columns[TIME] = batch.columns[self.field]


@dataclass(frozen=True)
class CheckKeys(Step):
    """A row that belongs to no session is bad. `KEYED` is only there to be asked for."""

    by: Sequence[str]

    @property
    def reads(self) -> Sequence[str]:
        return self.by

    def writes(self, specs: Specs) -> Specs:
        return {KEYED: Feature("bool")}

    def apply(self, batch: Batch) -> None:
        for name in self.by:
            reject_absent(batch, name, "absent key of the session", f"the key of the session is absent; {_ADVICE}")
        batch.columns[KEYED] = ~is_missing(batch.columns[self.by[0]])


@dataclass(frozen=True)
class Meets(Step):
    """Says in a column which rows would pass some filters, and keeps them all."""

    name: str
    filters: Sequence[Step]
    columns: Mapping[str, str]
    """Where each field that the filters name stands."""

    @property
    def reads(self) -> Sequence[str]:
        return list(self.columns.values())

    def writes(self, specs: Specs) -> Specs:
        return {self.name: Feature("bool")}

    def apply(self, batch: Batch) -> None:
        trial = Batch({name: batch.columns[column] for name, column in self.columns.items()})
        for step in self.filters:
            step.apply(trial)
        batch.columns[self.name] = ~trial.columns[FILTERED]
        batch.faults += trial.faults


@dataclass(frozen=True)
class LabelValue(FieldStep):
    """A finished label as a float, for later rows to aggregate. It is absent where one of its `sources` is."""

    sources: Sequence[str]
    exact: bool = False
    """Whether it is copied or tested for equality, so that an integer must not be rounded."""

    @property
    def reads(self) -> Sequence[str]:
        return [self.field, *self.sources]

    def writes(self, specs: Specs) -> Specs:
        return {label_value(self.field): Feature("float32", specs[self.field].length)}

    def apply(self, batch: Batch) -> None:
        absent = tf.concat([is_missing(batch.columns[name]) for name in self.sources], 1)
        value = tf.cast(batch.columns[self.field], tf.float32)
        if self.exact and batch.columns[self.field].dtype.is_integer:
            detail = (
                "a join takes a label as a float, which would round {}; give the task another name with `from`, "
                "and let the join take the field"
            )
            fault = Fault("inexact label", [self.field], detail, fatal=True)
            batch.reject(fault, batch.stack([self.field]), tf.abs(value[None]) >= 2**24)
        batch.columns[label_value(self.field)] = tf.where(
            tf.reduce_any(absent, 1, keepdims=True), missing_value(tf.float32), value
        )


@dataclass(frozen=True)
class SplitByRank(Step):
    """`RANK` counts a key's later rows, and is absent for the rows that stay in the first split, `train`."""

    by: Sequence[str]
    test: int
    valid: int

    @property
    def reads(self) -> Sequence[str]:
        return [RANK]

    def writes(self, specs: Specs) -> Specs:
        return {SPLIT: Feature("int64")}

    def apply(self, batch: Batch) -> None:
        rank = batch.columns[RANK]
        held_out = 1 + tf.cast(rank < self.test, tf.int64) * int(self.valid > 0)
        batch.columns[SPLIT] = held_out * tf.cast(~is_missing(rank), tf.int64)

    def __str__(self) -> str:
        return f"split off the last {self.test} row(s) of each {listed(self.by)} as test, and {self.valid} as valid"
