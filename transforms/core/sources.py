"""The columns that a program is handed, and does not compute: those that are read, joined, or made of a session."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from recprep.schemas.definitions import GIVEN
from recprep.schemas.features import Field
from recprep.schemas.times import Clock
from recprep.transforms.core.column import Column, Literals, Operation
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType


@dataclass(frozen=True)
class Source(Operation):
    """Its column comes to a program under the name of `field`. Its inputs are only there to say what it means."""

    field: Field
    """Its name and type, and the rules by which a request's value is read."""

    is_joined: ClassVar[bool] = False
    is_read: ClassVar[bool] = False
    """Whether it comes straight from the files, and so has not been through its field's `ignore_val` and default."""
    merges_rows: ClassVar[bool] = False
    """Whether it holds the values of several rows, any of which may then be another's past."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType.of(self.field)

    def compute(self, operands: Operands) -> Any:
        raise AssertionError(f"{self.field.name!r} is handed to a program")

    def parents(self, column: Column) -> Sequence[Column]:
        return ()

    def in_full(self, column: Column) -> Column:
        return column

    def cardinality(self, column: Column, fit: Fit) -> int | None:
        return None

    def keys(self, column: Column) -> Sequence[tuple[Column, Column]]:
        """For a joined column: each key of the row, with the key of the events that it must equal."""
        return ()

    def taken(self, column: Column) -> Column | None:
        """The column of other rows whose values it holds or sums up."""
        return None

    def tested(self, column: Column) -> Column | None:
        """The column of other rows that says which of them count."""
        return None

    def subtracted(self, column: Column) -> Sequence[Column]:
        """The row's time and the events', if it is the span between them."""
        return ()

    @property
    def log(self) -> str | None:
        """The table that it is read from, if any."""
        return None

    @property
    def copies(self) -> bool:
        """Whether each of its values is one of those that it takes."""
        return False

    @property
    def fact(self) -> Hashable:
        """Equal for two sources of one log that tell the same, whatever they are called."""
        return self.field.name

    @property
    def horizon(self) -> int | None:
        """How many milliseconds after its row's time it stops looking, or None if it does not go by time."""
        return None

    @property
    def sees_own_log(self) -> bool:
        """Whether it is made from the earlier rows of the log that asks."""
        return False


@dataclass(frozen=True)
class Read(Source):
    """A field of the input, or of a table."""

    name = "read"
    is_read = True

    table: str | None = None
    precise: bool = False
    """Whether a float keeps the precision of the logs."""

    @classmethod
    def column(cls, field: Field, table: str | None = None, name: str | None = None) -> Column:
        return Column(cls(field, table), (), ColumnType.of(field), name or field.name)

    def in_full(self, column: Column) -> Column:
        return Column(replace(self, precise=True), (), replace(column.type, dtype="float64"), column.name)

    @property
    def log(self) -> str | None:
        return self.table

    def definition(self) -> Mapping[str, Any]:
        """An int64 equals a time in milliseconds, so that a field may be declared a `TIME` later on."""
        field, clock = self.field, self.field.clock or Clock()
        is_text_list = field.dtype == "bytes" and field.length != 1
        return {
            "field": field.name,
            "table": self.table,
            "dtype": field.dtype,
            "length": None if field.length == 1 else field.length,
            "unit": None if clock.unit == Clock.unit else clock.unit,
            "format": clock.format,
            "timezone": None if clock.timezone == Clock.timezone else clock.timezone,
            "separator": field.separator if is_text_list and field.separator != "|" else None,
            "null_values": Literals.of(*field.nulls) or None,
            "keeps_nan": (field.dtype == "float32" and not field.only_finite and not field.is_label) or None,
        }


@dataclass(frozen=True)
class Given(Source):
    """A column that the caller brings: a row's place in its file, a request's field, or a column of a user's batch."""

    name = GIVEN

    kind: ColumnType

    @classmethod
    def column(cls, name: str, kind: ColumnType) -> Column:
        return Column(cls(_field(name, kind), kind), (), kind, name)

    def definition(self) -> Mapping[str, Any]:
        return {}


def source_of(column: Column) -> Source | None:
    """The column's operation, if a program is handed the column."""
    return column.operation if isinstance(column.operation, Source) else None


def field_of(source: Column) -> Field:
    assert isinstance(source.operation, Source), source
    return source.operation.field


def field_like(column: Column) -> Field:
    """A field of the column's type, by which a config's values for it can be parsed."""
    return _field(column.name, column.type)


def _field(name: str, kind: ColumnType) -> Field:
    dtype: Any = kind.dtype
    return Field(name, dtype, kind.length, clock=kind.clock)
