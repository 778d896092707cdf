"""`elapsed`."""

from collections.abc import Sequence

from pydantic import Field

from recprep.schemas.model import Name, Section
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.times import lacks_time, require_milliseconds
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Link


class Elapsed(Link):
    """The seconds from each time until the row's other time; missing if either is."""

    name = "elapsed"
    summary = "The seconds from a time until another."
    accepts = accepts_others = ("int64",)
    by_position = True

    class Options(Section):
        until: Name = Field(description="The later time: a feature with one value a row.")

    @property
    def others(self) -> Sequence[str]:
        return [self.options.until]

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType("float32", first.length)

    def compute(self, operands: Operands) -> Stack:
        for operand in (operands.first, *operands.others):
            require_milliseconds(operands, operand)
        xp, (until,) = operands.xp, operands.beside()
        # The graph optimizer may turn a division by a constant into this product, so it is never left the choice.
        seconds = xp.astype(xp.astype(until.values - operands.values, "float64") * 0.001, "float32")
        return operands.result(seconds, lacks_time(operands.first) | lacks_time(until))
