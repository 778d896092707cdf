"""The array operations that all arithmetic is written in: `arrays` has them for NumPy, and `graph` for TensorFlow.

Code calls the set that it is given `xp`. Beside that set it may use Python's operators, slices and `.shape`, and it
never branches in Python on an array's values.
"""

from typing import Any

import numpy as np

Array = Any
"""A NumPy array or scalar, `Texts`, or a tensor."""

Maths = Any
"""`NumPyMaths`, or a `GraphMaths`."""

TEXT = np.dtype(object)
"""Equal to the dtype of strings in both sets."""
