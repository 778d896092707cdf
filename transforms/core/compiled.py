"""Numba, for loops that NumPy cannot do in one pass. A kernel releases the GIL and allocates nothing."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _Cache(FunctionCache):
    """Numba's own imports its whole compiler before it loads the first kernel, which takes a quarter of a second.

    This uses Numba's private API, for which setup.py bounds its version.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles on first use. The result is cached on disk, unless Numba finds no folder that it can write to."""
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def plain(numbers: np.ndarray) -> np.ndarray:
    """The numbers end to end. Numba would compile a kernel again for each other layout, and for a read-only array."""
    flat = numbers.ravel()
    return flat if flat.flags.writeable and flat.flags.aligned else flat.copy()
