"""`log1p`."""

from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.features.operations.link import Arithmetic


class Log1p(Arithmetic):
    name = "log1p"
    summary = "`sign(x) * log(1 + abs(x))`."
    reversible = by_position = True

    def formula(self, numbers: Tensor, operands: Operands) -> Tensor:
        return tf.sign(numbers) * tf.math.log1p(tf.abs(numbers))
