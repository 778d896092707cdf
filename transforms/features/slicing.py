"""Step 5: truncation and slicing."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recprep.schemas import steps
from recprep.schemas.errors import ConfigError
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, Operation, Places, derive, require
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType

ReadFile = Callable[[str], bytes]
_SHORTEST_MEAN_RUN = 16  # Where the kept columns come in runs, copying those beats gathering each value.


@dataclass(frozen=True)
class ColumnSlice(Operation):
    """Keeps the given columns of a vector. It looks at none beyond the last, so the input may be cut there.

    >>> from recprep.transforms.core.on_arrow import evaluate
    >>> evaluate(ColumnSlice((0, 2)), [[10, 11, 12, 13]])
    [[10, 12]]
    """

    name = "slice"
    reversible = keeps_values = True
    stacks = False

    columns: tuple[int, ...]

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return replace(first, length=len(self.columns), scalar=False)

    def places(self, wanted: Places) -> Places:
        return frozenset(self.columns if wanted is None else (self.columns[place] for place in wanted))

    def compute(self, operands: Operands) -> Stack:
        xp, (columns, runs) = operands.xp, operands.once(self._runs)

        def sliced(vectors: Array) -> Array:
            if len(runs) * _SHORTEST_MEAN_RUN > len(columns):
                return xp.take(vectors, columns, 2)
            parts = [vectors[:, :, run] for run in runs]
            return xp.concatenate(parts, 2) if len(parts) > 1 else parts[0]

        return operands.first.stack.moved(sliced)

    def _runs(self) -> tuple[np.ndarray, list[slice]]:
        columns = np.array(self.columns)
        runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)
        return columns, [slice(int(run[0]), int(run[-1]) + 1) for run in runs]

    def definition(self) -> Mapping[str, Any]:
        return {"columns": selection_digest(self.columns)}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"keep {len(self.columns):,} of the first {self.columns[-1] + 1:,} columns of {names}"


def selection_digest(columns: tuple[int, ...] | None) -> str:
    return f"{hashing.hash_text(columns) % 2**32:08x}"


def truncate_and_slice(
    config: steps.TruncateAndSlice, columns: Mapping[str, Column], read_file: ReadFile
) -> dict[str, Column]:
    key, sliced = "preprocess.truncate_and_slice", {}
    for name, options in config.slices().items():
        vector = require(key, name, columns)
        if vector.type.ragged:
            raise ConfigError(f"{key}: {name!r} has no fixed length; cut it with the `sequence` operation instead")
        length = min(options.truncation or vector.type.length, vector.type.length)
        kept = _selected(options.mask_path, read_file, key) if options.mask_path else list(range(length))
        if kept[-1] >= length:
            when = " after truncation" if length < vector.type.length else ""
            raise ConfigError(
                f"{key}: {options.mask_path} selects column {kept[-1]}, but {name!r} has only {length} columns{when}"
            )
        sliced[name] = derive(ColumnSlice(tuple(kept)), vector, name=name)
    return sliced


def _selected(path: str, read_file: ReadFile, key: str) -> list[int]:
    try:
        mask = np.lib.format.read_array(io.BytesIO(read_file(path)))
    except (OSError, ValueError, MemoryError) as error:
        raise ConfigError(f"{key}: cannot read {path} as a .npy array: {error}") from None
    if mask.dtype.kind not in "biuf" or mask.squeeze().ndim > 1 or not mask.any():
        raise ConfigError(
            f"{key}: {path} must be a vector with a non-zero for each column to keep, "
            f"but it is {mask.dtype}{list(mask.shape)} with {np.count_nonzero(mask)} non-zeros"
        )
    return np.flatnonzero(mask).tolist()
