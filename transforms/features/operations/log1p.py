"""`log1p`."""

import math

import numpy as np

from recprep.transforms.core.maths import Array
from recprep.transforms.core.step import Operands
from recprep.transforms.features.operations.link import Arithmetic

_NEAR_A_TIE, _ITS_LOG = 8.472636222839355, float(np.float32(math.log1p(8.472636222839355)))
"""The one float32 whose result TensorFlow's vector code rounds otherwise than its scalar code and the C library do."""


class Log1p(Arithmetic):
    name = "log1p"
    summary = "`sign(x) * log(1 + abs(x))`."
    reversible = by_position = True

    def formula(self, numbers: Array, operands: Operands) -> Array:
        xp, sizes = operands.xp, operands.xp.abs(numbers)
        logs = xp.replace(xp.log1p(sizes), xp.unless_empty(sizes == _NEAR_A_TIE), _ITS_LOG)
        is_negative = xp.unless_empty(numbers < 0)
        return logs if is_negative is None else xp.where(is_negative, -logs, logs)
