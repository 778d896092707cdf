"""TensorFlow, imported on first use, so that a config is checked in well under a second."""

import importlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


class _LazyTensorFlow:
    def __init__(self) -> None:
        self.load: Callable[[], Any] = partial(importlib.import_module, "tensorflow")
        """The command line sets a quieter way."""
        self._module, self._loading = None, threading.Lock()

    def module(self) -> Any:
        with self._loading:
            self._module = self._module or self.load()
        return self._module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._module or self.module(), name)


tf: Any = _LazyTensorFlow()

Tensor = Any
"""A `tf.Tensor`, or for a variable-length feature a `tf.RaggedTensor`."""
