"""Step 8: feature extraction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from recprep.schemas import steps
from recprep.schemas.errors import ConfigError
from recprep.transforms.core.column import Column, Operation, Places, derive, require
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType


@dataclass(frozen=True)
class Extraction(Operation):
    """Copies one column of a vector to a `[batch]` feature of the same dtype.

    >>> from recprep.transforms.core.on_arrow import evaluate
    >>> evaluate(Extraction(1), [[1, 2], [3, 4]])
    [2, 4]
    """

    name = "extract"
    reversible = keeps_values = True
    stacks = False

    index: int

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return replace(first, length=1, scalar=True)

    def places(self, wanted: Places) -> Places:
        return frozenset([self.index])

    def unfilled(self, column: Column) -> Sequence[Column]:
        length = column.inputs[0].type.length
        return [derive(self, each) if each.type.length == length else each for each in column.inputs[0].unfilled]

    def compute(self, operands: Operands) -> Stack:
        return operands.first.stack.moved(lambda each: each[:, :, self.index : self.index + 1])

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"extract column {self.index} as {names}"


def extract_features(config: steps.ExtractFeatures, columns: Mapping[str, Column]) -> dict[str, Column]:
    extracted: dict[str, Column] = {}
    for number, row in enumerate(config.extract_feature_table):
        key = f"preprocess.extract_features.extract_feature_table.{number}"
        vector = require(f"{key}.source_tensor", row.source_tensor, columns)
        if vector.type.scalar or row.index >= vector.type.length:
            raise ConfigError(
                f"{key}.index: {row.source_tensor!r} is {vector.type} here, and has no column {row.index}"
            )
        if row.name in columns or row.name in extracted:
            raise ConfigError(f"{key}.name: there is already a feature called {row.name!r}")
        extracted[row.name] = derive(Extraction(row.index), vector, name=row.name)
    return extracted
