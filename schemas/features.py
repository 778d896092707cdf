"""The types of what a job reads (`Field`) and writes (`Feature`, `Schema`)."""

import contextlib
import struct
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Literal

import pydantic

from recprep.schemas.times import Clock

RawDtype = Literal["int64", "float32", "bool", "bytes"]
Dtype = Literal["int64", "float32", "bool", "bytes", "bfloat16", "float16", "uint8", "float64"]
Scalar = int | float | bytes

VARIABLE = -1
"""The length of a list that differs from row to row."""

LENGTHS = "_lengths"
"""A ragged feature crosses a serving signature as its values end to end, and under this suffix as its rows' lengths."""

MISSING: dict[str, Scalar] = {
    "int64": -7_777_777_777_777_777_777,
    "float32": struct.unpack("f", struct.pack("f", -7.777777e37))[0],
    "bytes": b"<recprep:missing>",
}
"""The value that stands for "absent" inside tensors, which have no nulls. A bool travels as an int64."""


TRUTHS = dict.fromkeys(("true", "t", "yes", "y"), 1) | dict.fromkeys(("false", "f", "no", "n"), 0)
"""What a bool or a label may be written as, in any case, besides 1 and 0."""

WITHHELD = "\0withheld "
"""Starts a literal that a stored config does not spell out. It passes for a value of any type, and is never run."""


def parse_value(text: str, dtype: str) -> Scalar:
    """A config literal as a value of `dtype`.

    >>> parse_value("3.0", "int64"), parse_value("True", "bool"), parse_value("007", "bytes")
    (3, 1, b'007')
    """
    if dtype == "bytes" or text.startswith(WITHHELD):
        return text.encode()
    try:
        if dtype == "bool":
            return (TRUTHS | {"1": 1, "0": 0})[text.lower()]
        if dtype != "int64":
            return float(text)
        number = Decimal(text)
        if -(2**63) <= number < 2**64 and number == int(number):
            return int(number) - 2**64 * (number >= 2**63)  # An unsigned id keeps its bits, as in the files.
    except (ArithmeticError, KeyError, ValueError):
        pass
    raise ValueError(f"{text!r} is not a value of type {dtype}")


@dataclass(frozen=True)
class Field:
    """One column of the input, under the name that the files give it."""

    name: str
    dtype: RawDtype
    length: int = 1
    default: Scalar | None = None
    """Applied by the plan. A source gives a null for an absent value."""
    ignore: Scalar | None = None
    """Applied by the plan: a value that counts as absent, and is removed from a variable-length list."""
    separator: str | None = None
    """What a source splits a text cell on, where the length is not 1."""
    used_length: int | None = None
    """Only this many leading values are used, so a source may leave out the rest after checking the length."""
    is_only_stored: bool = field(default=False, metadata={"saved_only_if_set": True})
    """Whether nothing is computed from its texts, so that a source would gain nothing by giving them as codes."""
    is_label: bool = False
    optional: bool = False
    """Whether a job may run although no row has it."""
    clock: Clock | None = None
    """Set for a `TIME` field, which a source gives as int64 milliseconds."""
    decimal: str = "."
    """The mark before the fraction of a number in text."""
    point_stated: bool = field(default=False, metadata={"saved_only_if_set": True})
    """Whether the config states that the mark is a point. Only then is `1,234` known to be no fraction."""
    null_values: tuple[str, ...] = ()
    """The input's texts for a missing value."""
    more_nulls: tuple[Scalar, ...] = ()
    """For a list of other rows' values: what those rows ignored. Unlike `ignore`, these keep their places."""
    keeps_absent: bool = False
    """For a joined value: whether an absent one stands for no event, so that only what was logged takes the default."""
    only_finite: bool = False
    """Whether a source gives a null for NaN and infinity."""
    compared: tuple[float, ...] = ()
    """What conditions compare this float with. If there are any, a source gives float64, so as not to round first."""

    @property
    def read_dtype(self) -> Dtype:
        return "float64" if self.compared else self.dtype

    @cached_property
    def nulls(self) -> tuple[Scalar, ...]:
        """The `null_values` that are values of this field. They are missing in any format, and at serving."""
        found = list(self.more_nulls)
        for text in self.null_values if self.dtype != "bool" else ():
            with contextlib.suppress(ValueError):
                found.append(self.parse(text if self.dtype == "bytes" else text.replace(self.decimal, ".")))
        return tuple(found)

    def parse(self, text: str) -> Scalar:
        """A config literal as a value of this field."""
        if self.clock and not text.startswith(WITHHELD):
            return self.clock.parse(text)
        return parse_value(text, self.dtype)


@dataclass(frozen=True)
class Feature:
    """One column of the output: `[batch, length]`, `[batch]` if `scalar`, or ragged if the length is `VARIABLE`."""

    dtype: Dtype
    length: int = 1
    scalar: bool = False
    cardinality: int | None = field(default=None, compare=False)
    """For ids: one more than the largest possible value."""

    @property
    def ragged(self) -> bool:
        return self.length == VARIABLE

    @property
    def shape(self) -> list[int | None]:
        return [None] if self.scalar else [None, None if self.ragged else self.length]

    def __str__(self) -> str:
        shape = "[batch]" if self.scalar else f"[batch, {'ragged' if self.ragged else self.length}]"
        return f"{self.dtype}{shape}" + (f", {self.cardinality:,} ids" if self.cardinality else "")


PASSTHROUGH = "passthrough/"
"""Starts the stored name of a field that is kept beside the features."""


def weight_column(task: str) -> str:
    return f"weight/{task}"


GROUP, GROUP_MASK = "group", "group_mask"
"""A row's group, and with `Groups.size` which of its places hold a candidate."""


class Groups(pydantic.BaseModel, frozen=True):
    size: int | None = None
    """The candidates in a stored row. Without it, each is a row of its own."""
    context: list[str] = []
    """The features that such a row has once."""


class Schema(pydantic.BaseModel, frozen=True):
    """What a dataset holds. `labels` is keyed by task, in config order."""

    features: dict[str, Feature]
    labels: dict[str, Feature]
    keys: dict[str, Feature] = {}
    """What the negative sampler knows a row's item and user by. Neither a trainer nor serving sees them."""
    passthrough: dict[str, Feature] = {}
    groups: Groups | None = None
    """With a `size`, the types above are those of one candidate."""

    @property
    def size(self) -> int | None:
        return self.groups.size if self.groups else None

    @property
    def per_candidate(self) -> dict[str, Feature]:
        """Features, labels, a weight for each task, and the rest, as a row has them before it is put in its group."""
        weights = {weight_column(task): Feature("float32", scalar=True) for task in self.labels}
        return self.features | self.labels | weights | self.keys | self.passthrough

    @property
    def of_group(self) -> dict[str, Feature]:
        marks = {GROUP: Feature("int64", scalar=True)} if self.groups else {}
        return marks | ({GROUP_MASK: Feature("bool", self.size)} if self.size else {})

    @property
    def columns(self) -> dict[str, Feature]:
        """Everything that a shard stores, in stored order."""
        columns = self.per_candidate
        if self.groups and (size := self.size):
            side_by_side = (pair for pair in columns.items() if pair[0] not in self.groups.context)
            columns |= {name: replace(each, length=size * each.length, scalar=False) for name, each in side_by_side}
        return columns | self.of_group
