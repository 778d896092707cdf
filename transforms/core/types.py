"""The type of a column while a config compiles."""

from dataclasses import dataclass

from recprep.schemas.features import Feature, Field
from recprep.schemas.times import Clock


@dataclass(frozen=True)
class ColumnType(Feature):
    """A stored type, and what else operations must know of the values.

    A float64 is a float at the precision of the logs, which only conditions see, or a step of an expression.
    """

    clock: Clock | None = None
    """Set for a time, which is int64 milliseconds. It says how the time's field is written, and so its zone."""
    is_id: bool = False
    """Whether 0 stands for padding, and 1 for a missing value."""

    @classmethod
    def of(cls, declared: Field) -> "ColumnType":
        return cls(declared.dtype, declared.length, clock=declared.clock)

    @property
    def stored(self) -> Feature:
        return Feature(self.dtype, self.length, self.scalar, self.cardinality)


FLAG = ColumnType("bool")
INTEGER = ColumnType("int64")
NUMBERS = ("int64", "float32", "bool")
