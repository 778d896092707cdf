"""Raises an error where `tf.data` would hang: a forked process lacks TensorFlow's threads, and waits for them forever.

The check is in Python, since one inside the graph would need those threads too.
"""

import ctypes
import os
import weakref
from typing import Any

from tensorflow.python.data.ops import dataset_ops, iterator_ops

from recprep.pipelines.reader.tf.tables import Dataset
from recprep.schemas.errors import ConfigError

_first_process: int | None = None
"""The process that first read a dataset. A forked one inherits this, as it does TensorFlow's state."""
_iterators = weakref.WeakSet[Any]()


def _leak_iterators() -> None:
    """Freeing an iterator waits for its threads too, so a forked process could not even exit."""
    for iterator in _iterators:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(iterator))


os.register_at_fork(after_in_child=_leak_iterators)


def require_unforked() -> None:
    global _first_process
    _first_process = _first_process or os.getpid()
    if _first_process != os.getpid():
        raise ConfigError(
            "This process was forked after `recprep.load` or `recprep.mix` was called, and TensorFlow cannot run in "
            "it. Start it with multiprocessing's `spawn` and call them there, or read with `recprep.arrays`."
        )


class _GuardedIterator(iterator_ops.OwnedIterator):
    def _next_internal(self) -> Any:
        require_unforked()
        return super()._next_internal()


class GuardedDataset(dataset_ops.UnaryUnchangedStructureDataset):
    """The same dataset, with no step added to its graph."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, dataset._variant_tensor)

    def __iter__(self) -> Any:
        require_unforked()
        iterator = super().__iter__()
        iterator.__class__ = _GuardedIterator  # TensorFlow's method has its own checks, and names the class itself.
        _iterators.add(iterator)
        return iterator
