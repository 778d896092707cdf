"""`elapsed`."""

from collections.abc import Sequence

from pydantic import Field

from recprep.schemas.model import Name, Section
from recprep.transforms.core.absent import missing_value
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.times import is_no_time, require_milliseconds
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

    def compute(self, operands: Operands) -> Tensor:
        for operand in (operands.first, *operands.others):
            require_milliseconds(operands, operand)
        (until,) = operands.beside()
        seconds = tf.cast(tf.cast(until - operands.values, tf.float64) / 1000, tf.float32)
        return tf.where(is_no_time(operands.values) | is_no_time(until), missing_value(tf.float32), seconds)
