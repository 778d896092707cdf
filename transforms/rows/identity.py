"""A row's identity, from which its random draws and its place in the shuffle follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recprep.schemas.names import listed
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.sources import Given
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import FILE, ORDINAL, Operands
from recprep.transforms.core.types import INTEGER, ColumnType

PLACE = Given.column(FILE, INTEGER), Given.column(ORDINAL, INTEGER)
"""The identity of a row that has no `key_fields`."""


@dataclass(frozen=True)
class RowHash(Operation):
    """A hash of its inputs, the seed and a purpose, which stands in for a random number."""

    name = "row_hash"
    only_hashes = True
    stacks = False

    seed: int
    purpose: str
    required: bool = False
    """Whether a row that lacks one of the inputs is bad."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return INTEGER

    def compute(self, operands: Operands) -> Stack:
        fields = [operands.first, *operands.others]
        if self.required:
            detail = "a field of `key_fields` is absent, so the row has no identity"
            for each in fields:
                operands.reject_marked(each, each.absent, "absent key", detail)
        start = hashing.hash_text(self.seed, self.purpose)
        return Stack(hashing.combine(operands.xp, start, [each.fingerprints() for each in fields]))

    def definition(self) -> Mapping[str, Any]:
        return {"seed": self.seed}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"shuffle by a hash of {names}" if self.purpose == "shuffle" else ""


@dataclass(frozen=True)
class Identity:
    """The columns that tell a row, or a group of rows, from the others."""

    seed: int
    columns: tuple[Column, ...] = PLACE
    required: bool = False

    @classmethod
    def of_fields(
        cls, key: str, names: Sequence[str], seed: int, columns: Mapping[str, Column], required: bool = False
    ) -> "Identity":
        found = (require(key, name, columns, *hashing.TOKEN_DTYPES, single=True) for name in names)
        return cls(seed, tuple(found), required)

    def hash(self, purpose: str) -> Column:
        return derive(RowHash(self.seed, purpose, self.required), *self.columns, name=str(self))

    def __str__(self) -> str:
        return "file and ordinal" if self.columns == PLACE else listed([column.name for column in self.columns])
