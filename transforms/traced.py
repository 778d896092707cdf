"""A program as one traced function, run on Arrow columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.schemas.errors import BadRow
from recprep.transforms import arrow
from recprep.transforms.lazy import Tensor, tf
from recprep.transforms.program import Program
from recprep.transforms.step import Fault


class TracedProgram:
    """Safe to call from several threads. `used_lengths` says which inputs come cut short, and to what length."""

    def __init__(self, program: Program, used_lengths: Mapping[str, int] | None = None) -> None:
        self.inputs = list(program.inputs)
        self._faults: list[Fault] = []
        self._specs = {
            name: replace(spec, length=(used_lengths or {}).get(name, spec.length))
            for name, spec in program.inputs.items()
        }

        def fused(tensors: list[Tensor]) -> Any:
            batch = program.apply(dict(zip(self.inputs, tensors, strict=True)))
            self._faults = [fault for fault, _, _ in batch.faults]
            return batch.columns, [(where, stack.values, stack.splits) for _, stack, where in batch.faults]

        with tf.device("/CPU:0"):
            self._function = tf.function(fused, autograph=False).get_concrete_function(
                list(map(arrow.tensor_spec, self._specs.values()))
            )

    def __call__(self, columns: Mapping[str, pa.Array]) -> tuple[dict[str, Tensor], dict[int, BadRow]]:
        """The outputs for every row, and the first fault of each bad row."""
        with tf.device("/CPU:0"):
            tensors = [arrow.to_tensor(columns[name], spec) for name, spec in self._specs.items()]
            outputs, checks = self._function(tensors)
        bad_rows: dict[int, BadRow] = {}
        for fault, (where, values, splits) in zip(self._faults, checks, strict=True):
            if (found := np.asarray(where)).any():
                described = _describe(fault, found, values.numpy(), splits)
                bad_rows = bad_rows | described if fault.fatal else described | bad_rows
        return outputs, bad_rows


def _describe(fault: Fault, where: np.ndarray, values: np.ndarray, splits: Tensor | None) -> dict[int, BadRow]:
    features, places = np.nonzero(where.any(axis=2))
    rows = places if splits is None else np.searchsorted(splits, places, "right") - 1
    bad_rows = {}
    for row, first in zip(*np.unique(rows, return_index=True), strict=True):
        at = features[first], places[first]
        detail = fault.detail.format(values[at][where[at].argmax()])
        bad_rows[int(row)] = BadRow(fault.reason, fault.features[at[0]], detail, fault.fatal)
    return bad_rows
