"""The column graph. A column is its definition: an operation, and the columns that it takes."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Scalar
from recprep.schemas.names import suggest
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType

MAX_DEPTH = 100

Places = frozenset[int] | None
"""Some of the positions in a vector. None stands for all, and for any entry of a list."""


class Literals(tuple[str, ...]):
    """Values of a field that a config spells out. A definition holds a digest in place of those that are secret."""

    @classmethod
    def of(cls, *values: Scalar) -> "Literals":
        return cls(value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values)


class Operation(abc.ABC):
    """How a column is made from its inputs. A subclass is a frozen dataclass of its options.

    It must give `name`, `result` and `compute`. Every other answer has a default that is safe: it exposes no raw
    value, lets no label leak, and calls two columns the same only if all their options are.
    """

    name: ClassVar[str]
    """What definitions call it. Datasets record this, so it never changes."""

    reversible: ClassVar[bool] = False
    """Whether its first input can be read back from its result. Only then may a report show the input's values."""
    keeps_values: ClassVar[bool] = False
    """Whether each value of its result is one of its first input's, or one of its `constants`."""
    by_position: ClassVar[bool] = False
    """Whether each value of a vector or a list is made from the value at the same position, and from no other."""
    takes_tokens: ClassVar[bool] = False
    """Whether it takes integers for names, and not for quantities."""
    only_hashes: ClassVar[bool] = False
    """Whether it would do as well with the fingerprints of the strings that it takes."""
    stacks: ClassVar[bool] = True
    """Whether `compute` can take the first inputs of several columns at once."""
    has_origin: ClassVar[bool] = True
    """Whether its result is a form of its first input, so that the report describes the two together."""
    is_opaque: ClassVar[bool] = False
    """Whether only running it can tell which entries of a list or a vector it uses."""
    runs_user_code: ClassVar[bool] = False
    """Whether it calls a function of the user's, which is given every row, and not only the distinct values."""

    @abc.abstractmethod
    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        """The type of the column. Raises `ValueError` if the operation cannot take such inputs."""

    @abc.abstractmethod
    def compute(self, operands: Operands) -> Array | Stack:
        """The values, as `[columns, rows, length]`, in terms of `operands.xp`.

        Each is absent wherever one of the inputs is. An operation that knows better, or moves values, gives a `Stack`.
        """

    @property
    def statistic(self) -> str | None:
        """The analyzer that must first be run over its first input."""
        return None

    @property
    def can_reject(self) -> bool:
        """Whether it can call a row bad without failing the job. The fit leaves such rows out."""
        return False

    @property
    def thresholds(self) -> Sequence[Scalar]:
        """The values that it compares its first input with. A float32 in the logs that is nearest to one equals it."""
        return ()

    @property
    def tested_values(self) -> Literals | None:
        """For a condition, its values as the config spells them. A manifest hides those of a hidden field."""
        return None

    @property
    def excludes(self) -> bool:
        """Whether it is a condition that those values fail."""
        return False

    @property
    def loss(self) -> str | None:
        """For an operation that trades precision for bytes, what it does. The report measures the trade."""
        return None

    def definition(self) -> Mapping[str, Any] | None:
        """The options that decide its values, as JSON. None for an operation that gives values no new meaning."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}  # type: ignore[arg-type]

    def defining_inputs(self, column: "Column") -> Sequence["Column"]:
        """The columns whose definitions are part of this one's."""
        return column.inputs

    def fitting(self) -> Mapping[str, Any]:
        """The options that only steer its fit. Two fits are compared by what they hold, and not by these."""
        return {}

    def parents(self, column: "Column") -> Sequence["Column"]:
        """The columns of the same row that bear on its value."""
        return column.inputs

    def kept_inputs(self, column: "Column") -> Sequence["Column"]:
        """The inputs whose very values it gives. An id that is erased from one of them is erased from its result."""
        return column.inputs[:1] if self.keeps_values else ()

    def constants(self, column: "Column") -> Sequence[Scalar]:
        """The values of its own that it may put among its input's."""
        return ()

    def first_listed_id(self) -> int | None:
        """For an operation whose fit lists its input's values beside their ids: the first id that stands for one."""
        return None

    @property
    def reuses_ids(self) -> bool:
        """Whether an id that its fit lists may stand for another value in a later run."""
        return False

    def places(self, wanted: Places) -> Places:
        """The positions of its first input that the `wanted` positions of its result are made from."""
        return wanted if self.by_position else None

    def in_full(self, column: "Column") -> "Column":
        """The same float column at the precision of the logs, as far as there is one."""
        if not self.keeps_values:
            return column
        return derive(self, column.inputs[0].in_full, *column.inputs[1:], name=column.name)

    def unfilled(self, column: "Column") -> Sequence["Column"]:
        """The columns that show where its value only stands in for an absent one. By default it shows that itself."""
        return [column]

    def cardinality(self, column: "Column", fit: Fit) -> int | None:
        """For ids, one more than the largest possible value."""
        if self.keeps_values:
            return column.inputs[0].operation.cardinality(column.inputs[0], fit)
        return column.type.cardinality

    def describe(self, names: str, others: Sequence[str]) -> str:
        """Its line in the printed plan; empty for an operation that only keeps the books."""
        return ""

    def saved(self) -> Mapping[str, Any]:
        """All that `restored` needs to make an operation that computes the same. Datasets record this."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}  # type: ignore[arg-type]

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved)

    @cached_property
    def identity(self) -> str:
        """Equal for two operations that do the same. Options may hold lists, and so cannot be hashed themselves."""
        return repr(self)


@dataclass(frozen=True, eq=False, repr=False)
class Column:
    """Two columns are equal if they are made in the same way."""

    operation: Operation
    inputs: tuple["Column", ...]
    type: ColumnType
    name: str
    """What messages call it. It is no part of what the column is."""
    entry: str | None = None
    """The name of the statistics in the fit that its operation uses."""
    depth: int = field(init=False)
    _hash: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((each.depth for each in self.inputs), default=0))
        object.__setattr__(self, "_hash", hash((self.operation.identity, self.inputs, self.entry)))
        if self.depth > MAX_DEPTH:
            raise ConfigError(f"{self.name!r} is more than {MAX_DEPTH} joins and operations away from its fields")

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Column) or self._hash != other._hash:
            return False
        if self is other or vars(self).get("_equal") is other:
            return True
        same_operation = self.operation.identity == other.operation.identity
        if is_equal := same_operation and (self.inputs, self.entry) == (other.inputs, other.entry):
            vars(self)["_equal"] = other  # Otherwise an ancestor is compared once for each way that leads to it.
        return is_equal

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process hashes strings in another way, so it must work out the hash itself."""
        return Column, (self.operation, self.inputs, self.type, self.name, self.entry)

    def __repr__(self) -> str:
        return f"<{self.operation.name} {self.name!r}: {self.type}>"

    @property
    def parents(self) -> Sequence["Column"]:
        return self.operation.parents(self)

    @property
    def unfilled(self) -> Sequence["Column"]:
        return self.operation.unfilled(self)

    @property
    def in_full(self) -> "Column":
        """The column as conditions see it: a float has the precision of the logs, and is not rounded to float32."""
        return self.operation.in_full(self) if self.type.dtype == "float32" else self


def derive(operation: Operation, *inputs: Column, name: str | None = None, entry: str | None = None) -> Column:
    """The column that `operation` makes of `inputs`. By default messages call it after the first."""
    result = operation.result(*(each.type for each in inputs))
    return Column(operation, inputs, result, name or inputs[0].name, entry)


def require(key: str, name: str, columns: Mapping[str, Column], *dtypes: str, single: bool = False) -> Column:
    """The column that the config names at `key`, which must have one of `dtypes` and, if `single`, one value a row."""
    if name not in columns:
        known = (other for other in columns if not other.startswith("\0"))
        raise ConfigError(f"{key}: {name!r} is not among the columns that this step can use.{suggest(name, known)}")
    found = columns[name].type
    if dtypes and found.dtype not in dtypes:
        raise ConfigError(f"{key}: {name!r} is {found.dtype}, but must be {' or '.join(dtypes)}")
    if single and found.length != 1:
        raise ConfigError(f"{key}: {name!r} is {found}, but must have one value a row")
    return columns[name]
