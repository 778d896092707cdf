"""A whole job's config."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from recprep.schemas.expect import Expect
from recprep.schemas.inputs import Table
from recprep.schemas.joins import Join, JoinedTable, Unique
from recprep.schemas.model import ByName, Name, Names, Paths, Section, SplitName, Value
from recprep.schemas.names import suggest
from recprep.schemas.output import TRAIN as TRAIN
from recprep.schemas.output import Output, ReaderDefaults
from recprep.schemas.sampler import NegativeSampler
from recprep.schemas.sessions import LeaveLast, Sessions
from recprep.schemas.steps import Preprocess, Task
from recprep.schemas.times import Duration

RESERVED_FOLDERS = (
    "serving",
    "transform",
    "rejects",
    "sampler",
    "verify",
    "manifest.json",
    "report.html",
    "report.json",
)


class Splits(Section):
    fractions: dict[SplitName, Annotated[float, Field(gt=0, le=1)]] | None = Field(
        None, description="Split to its share of the keys. The shares add up to 1."
    )
    key: Names | None = Field(None, description="With `fractions`: the fields to hash; by default the row's identity.")
    until: dict[SplitName, Value | None] | None = Field(
        None, description="Split to the time before which its rows lie, ascending; `null` leaves the last one open."
    )
    time: Name | None = Field(None, description="With `until`: a `TIME` field, or int64 milliseconds.")
    files: dict[SplitName, Paths] | None = Field(None, description="Split to globs or folders among the inputs.")
    leave_last: LeaveLast | None = Field(None, description="Hold out each key's last rows, by the config's `time`.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        self.exactly_one("fractions", "until", "files", "leave_last")
        if self.fractions is not None and not math.isclose(total := sum(self.fractions.values()), 1, abs_tol=1e-6):
            raise ValueError(f"fractions add up to {total:g}, not 1")
        if self.key and not self.fractions:
            raise ValueError("`key` goes with `fractions`")
        if (self.time is None) != (self.until is None):
            raise ValueError("`time` and `until` go together")
        if not self.names:
            raise ValueError("name at least one split")
        return self

    @property
    def names(self) -> list[str]:
        if held := self.leave_last:
            return [TRAIN, *["valid"] * bool(held.valid), *["test"] * bool(held.test)]
        return list(self.fractions or self.until or self.files or ())


class GroupBy(Section):
    by: Names = Field(min_length=1, description="The fields that are equal in the rows of a group, such as a request.")
    size: int | None = Field(None, ge=2, le=100_000, description="Store a group as one row, of so many candidates.")


class Serving(Section):
    context: Names = Field(
        [], description="The fields that a request has once. Adds the signatures `rank`, `context` and `candidates`."
    )
    tables: Names = Field([], description="Tables without a `time` to store in the graph. A request gives their key.")
    state: bool = Field(False, description="Store the joins with `refresh` in the graph too, as of the run's end.")


class Report(Section):
    include_values: bool = Field(
        True, description="Whether the report may show tokens, and the dataset keep a few raw rows for `verify`."
    )


class Config(ReaderDefaults):
    inline = "input"

    input: Table
    time: Name | None = Field(None, description="The field that says when a row happened, for joins and sessions.")
    unique: Unique | None = Field(None, description="Drop repeated rows, before the filter and the joins.")
    tables: dict[Name, JoinedTable] = Field({}, description="Further inputs by name, for `joins` and `tasks`.")
    joins: list[Join] = Field([], description="What each row takes from a table, or from the input's earlier rows.")
    sessions: Sessions | None = Field(None, description="Write a row for each session, with lists for its fields.")
    groups: GroupBy | None = Field(None, description="Keep the rows of a group together, for a listwise loss.")
    keep_state: bool = Field(False, description="Store what joins and sessions need for `--continue-from` to go on.")
    max_lateness: Duration = Field(
        86_400_000, description="With `keep_state`: how far behind the run before a row may be; later ones are bad."
    )
    wait_for_late: Duration = Field(
        3_600_000, description="With `keep_state`: how long rows wait for events that are logged late."
    )
    pending: Literal["row", "task"] = Field(
        "row", description="`task` writes a row as soon as one task is known, and again when more are."
    )
    expect: Expect = Field(Expect(), description="What a run must find, or else it does not commit.")
    tasks: ByName[Task] = Field({}, description="Label name to its options.")
    evaluation_tasks: Names = Field([], description="A subset of `tasks`, recorded in the manifest.")
    sample_weight: Name | None = Field(None, description="A field that multiplies every task's weight.")
    key_fields: Names = Field([], description="The fields that identify a row; by default its file and ordinal.")
    seed: int = Field(0, description="Seeds sampling, splits and the shuffle.")
    splits: Splits | None = Field(None, description="By default there is one split, `train`.")
    preprocess: Preprocess = Field(Preprocess(), description="The steps.")
    negative_sampler: NegativeSampler | None = Field(None, description="Draw negative items for each batch.")
    output: Output = Field(Output(), description="How shards are written.")
    serving: Serving = Field(Serving(), description="What a request holds.")
    report: Report = Field(Report(), description="What the report holds.")
    ignore_data_errors: bool = Field(False, description="Put bad rows in `rejects/` instead of failing.")
    max_rejected_fraction: float = Field(0.01, ge=0, le=1, description="Fail all the same above this share.")
    repeat_files: bool | None = Field(None, description="Deprecated in recap; has no effect.")
    sampler: Any = Field(None, description="Deprecated in recap; refused.")

    def table(self, name: str) -> JoinedTable:
        """An entry of `tables`, or one that a path in `negative_sampler` stands for."""
        return (self.negative_sampler.path_tables | self.tables if self.negative_sampler else self.tables)[name]

    @field_validator("sampler")
    @classmethod
    def _no_sampler(cls, _: Any) -> None:
        raise ValueError("this deprecated key is not supported; use preprocess.downsample_negatives")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for task in self.evaluation_tasks:
            if task not in self.tasks:
                raise ValueError(f"evaluation_tasks: {task!r} is not a task.{suggest(task, self.tasks)}")
        if self.splits and self.input.time_windows:
            raise ValueError("splits: time_windows already makes the splits")
        if self.keep_state and self.splits and (self.splits.leave_last or "state" in self.splits.names):
            raise ValueError(
                "splits: with keep_state, no row is known to be a key's last, and no split is called `state`"
            )
        if self.pending == "task" and self.splits and self.splits.leave_last:
            raise ValueError("pending: `task` does not go with `leave_last`, which ranks whole rows")
        if self.keep_state and self.unique and not self.time:
            raise ValueError("unique: a series remembers keys by their time, so the config needs a `time`")
        if self.keep_state and self.preprocess.k_core:
            raise ValueError("preprocess.k_core: it counts over all rows, which a run with `keep_state` does not have")
        others = {"output.cluster_by": self.output.cluster_by, "negative_sampler": self.negative_sampler}
        for key in (key for key, given in (others | {"sessions": self.sessions}).items() if given and self.groups):
            raise ValueError(f"groups: it decides which rows stand together, so it does not go with `{key}`")
        if self.serving.state and not (self.keep_state and any(join.refresh for join in self.joins)):
            raise ValueError("serving.state: it needs `keep_state: true`, and a join with `refresh`")
        for key, given in (("sessions", self.sessions), ("splits.leave_last", self.splits and self.splits.leave_last)):
            if given and not self.time:
                raise ValueError(f"{key}: the config needs a `time`, the field that says when a row happened")
        return self
