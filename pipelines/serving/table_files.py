"""Writes a stored table's columns as `ArrayFile`s, some rows at a time."""

import os

import numpy as np

from recprep.transforms.core import arrow
from recprep.transforms.core.array_files import BOUNDS, ArrayFile
from recprep.transforms.core.maths import TEXT, Array
from recprep.transforms.core.stack import Stack


class ArrayWriter:
    """An array that grows along one axis."""

    def __init__(self, folder: str, name: str, axis: int) -> None:
        self._path, self._name, self._axis = f"{folder}/{name}", name, axis
        self._dtype, self._shape, self._text_bytes = "", list[int](), 0
        self.size = 0
        """The bytes written so far."""

    def add(self, values: Array) -> None:
        if values.dtype == TEXT:
            data, bounds = arrow.byte_ranges(values.to_arrow())
            self._append(self._path + BOUNDS, bounds[1:] + self._text_bytes if self._shape else bounds)
            self._append(self._path, data)
            self._dtype, self._text_bytes = "bytes", self._text_bytes + len(data)
        else:
            self._append(self._path, values)
            self._dtype = values.dtype.name
        before = self._shape[self._axis] if self._shape else 0
        self._shape = list(values.shape)
        self._shape[self._axis] += before

    def _append(self, path: str, values: np.ndarray) -> None:
        with open(path, "ab" if self._shape else "wb") as file:
            self.size += file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def finish(self) -> ArrayFile:
        return ArrayFile(self._name, self._dtype, tuple(self._shape))

    def discard(self) -> None:
        os.remove(self._path)


class ColumnWriter:
    def __init__(self, folder: str, name: str) -> None:
        self._values, self._absent = ArrayWriter(folder, name, 1), ArrayWriter(folder, f"{name}.absent", 1)
        self._splits = ArrayWriter(folder, f"{name}.splits", 0)
        self._entries, self._any_absent = 0, False

    @property
    def size(self) -> int:
        return self._values.size + self._splits.size + (self._absent.size if self._any_absent else 0)

    def add(self, stack: Stack) -> None:
        self._values.add(stack.values)
        self._absent.add(np.zeros(stack.values.shape, bool) if stack.absent is None else stack.absent)
        self._any_absent |= stack.absent is not None
        if stack.splits is not None:
            self._splits.add(stack.splits[1:] + self._entries if self._splits.size else stack.splits)
            self._entries += int(stack.splits[-1])

    def finish(self) -> tuple[ArrayFile | None, ...]:
        """The parts of its `Stack`."""
        if not self._any_absent:
            self._absent.discard()
        absent = self._absent.finish() if self._any_absent else None
        return self._values.finish(), absent, self._splits.finish() if self._splits.size else None
