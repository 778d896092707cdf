"""`fill` and `is_missing`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field, model_validator

from recprep.schemas.features import Scalar, parse_value
from recprep.schemas.model import Section, Value
from recprep.transforms.core.column import Column, Literals
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import NUMBERS, ColumnType
from recprep.transforms.features.operations.link import Link


class Fill(Link):
    name = "fill"
    summary = "Replace missing and non-finite values."
    accepts = (*NUMBERS, "bytes")
    reversible = keeps_values = by_position = True

    class Options(Section):
        value: Value | None = Field(None, description="What such a value becomes; by default zero or empty bytes.")

        @model_validator(mode="before")
        @classmethod
        def _short_form(cls, data: Any) -> Any:
            return data if isinstance(data, Mapping) else {"value": data}

    def _filler(self, dtype: str) -> Scalar:
        if self.options.value is None:
            return b"" if dtype == "bytes" else 0
        return parse_value(self.options.value, dtype)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        self._filler(first.dtype)
        return first

    def compute(self, operands: Operands) -> Stack:
        first = operands.first
        return operands.result(
            Stack(first.values, first.lacks_value()).filled(operands.xp, self._filler(first.type.dtype))
        )

    def constants(self, column: Column) -> Sequence[Scalar]:
        return [self._filler(column.type.dtype)]

    def definition(self) -> Mapping[str, Any]:
        return {} if self.options.value is None else {"value": Literals([self.options.value])}


class IsMissing(Link):
    name = "is_missing"
    summary = "True where the value is missing."
    accepts = Fill.accepts
    by_position = only_hashes = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType("bool", first.length)

    def compute(self, operands: Operands) -> Stack:
        return operands.result(operands.first.spelt_out(operands.first.lacks_value()))
