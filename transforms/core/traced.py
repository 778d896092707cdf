"""A program as one traced function, run on Arrow columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.schemas.errors import BadRow
from recprep.schemas.features import MISSING, Feature
from recprep.transforms.core import arrow
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.program import Program, alike
from recprep.transforms.core.step import Batch, Fault, Stack


class TracedProgram:
    """Safe to call from several threads.

    `used_lengths` says which inputs come cut short, and to what length. Given a fast way to take `fingerprints`,
    strings that the steps only hash enter the function as their hashes.
    """

    def __init__(
        self,
        program: Program,
        used_lengths: Mapping[str, int] | None = None,
        fingerprints: arrow.StringsToNumbers | None = None,
    ) -> None:
        self.inputs = list(program.inputs)
        self._fingerprints = fingerprints
        self._faults: list[Fault] = []
        self._stacked: list[tuple[list[str], bool]] = []
        lengths, hashed = used_lengths or {}, program.only_hashed if fingerprints else set()
        specs = {name: replace(spec, length=lengths.get(name, spec.length)) for name, spec in program.inputs.items()}
        # Numbers of one shape go in and come out as one tensor, since each tensor has a fixed cost.
        kinds = {name: name in hashed or spec.dtype != "bytes" or name for name, spec in specs.items()}
        self._groups = [(names, specs[names[0]], names[0] in hashed) for names in alike(specs, kinds)]

        def fused(tensors: list[Tensor]) -> Any:
            batch = Batch()
            for (names, spec, is_hashed), tensor in zip(self._groups, tensors, strict=True):
                if _is_stacked(spec, is_hashed):
                    batch.unstack(names, Stack(tensor, scalar=spec.scalar))
                else:
                    batch.tensors[names[0]] = tensor
            outputs = program.run(batch)
            self._faults = [fault for fault, _, _ in batch.faults]
            stacks = list(batch.restacked(outputs))
            self._stacked = [(names, stack.scalar) for names, stack in stacks]
            for name in {name for names, _ in stacks for name in names}:
                del outputs[name]
            return (
                outputs,
                [stack.values for _, stack in stacks],
                [(where, stack.values, stack.splits) for _, stack, where in batch.faults],
            )

        with tf.device("/CPU:0"):
            signature = [_tensor_spec(len(names), spec, is_hashed) for names, spec, is_hashed in self._groups]
            self._function = tf.function(fused, autograph=False).get_concrete_function(signature)

    def __call__(self, columns: Mapping[str, pa.Array]) -> tuple[dict[str, Tensor], dict[int, BadRow]]:
        """The outputs for every row, as tensors or NumPy arrays, and the first fault of each bad row."""
        with tf.device("/CPU:0"):
            tensors = [
                self._tensor([columns[name] for name in names], spec, hashed) for names, spec, hashed in self._groups
            ]
            outputs, stacks, checks = self._function(tensors)
            for (names, scalar), values in zip(self._stacked, stacks, strict=True):
                parts = tf.unstack(values) if values.dtype == tf.string else arrow.to_numpy(values)
                outputs.update(zip(names, (part[:, 0] for part in parts) if scalar else parts, strict=True))
        bad_rows: dict[int, BadRow] = {}
        for fault, (where, values, splits) in zip(self._faults, checks, strict=True):
            if (found := np.asarray(where)).any():
                described = _describe(fault, found, values.numpy(), splits)
                bad_rows = bad_rows | described if fault.fatal else described | bad_rows
        return outputs, bad_rows

    def _tensor(self, columns: list[pa.Array], spec: Feature, is_hashed: bool) -> Tensor:
        strings = self._fingerprints if is_hashed else None
        if _is_stacked(spec, is_hashed):
            return arrow.to_stack(columns, spec, strings)
        return arrow.to_tensor(columns[0], spec, strings)


def with_nulls(tensor: Tensor, spec: Feature) -> pa.Array:
    """An output as a column of its spec's type, with a null for each absent value."""
    values, splits = arrow.flat_values(arrow.to_column(tensor))
    marker = "int64" if values.type == pa.int64() else spec.dtype
    if marker in MISSING:
        values = pc.if_else(pc.equal(values, pa.scalar(MISSING[marker], values.type)), None, values)
    return arrow.from_values(values.cast(arrow.arrow_type(spec.dtype, 1)), spec.length, splits)


def _is_stacked(spec: Feature, is_hashed: bool) -> bool:
    return not spec.ragged and (is_hashed or spec.dtype != "bytes")


def _tensor_spec(count: int, spec: Feature, is_hashed: bool) -> Any:
    single = arrow.tensor_spec(spec)
    dtype = tf.uint64 if is_hashed else single.dtype
    if spec.ragged:
        return tf.RaggedTensorSpec(single.shape, dtype, 1)
    return tf.TensorSpec([count, None, spec.length], dtype) if _is_stacked(spec, is_hashed) else single


def _describe(fault: Fault, where: np.ndarray, values: np.ndarray, splits: Tensor | None) -> dict[int, BadRow]:
    features, places = np.nonzero(where.any(axis=2))
    rows = places if splits is None else np.searchsorted(splits, places, "right") - 1
    bad_rows = {}
    for row, first in zip(*np.unique(rows, return_index=True), strict=True):
        at = features[first], places[first]
        detail = fault.detail.format(values[at][where[at].argmax()])
        bad_rows[int(row)] = BadRow(fault.reason, fault.features[at[0]], detail, fault.fatal)
    return bad_rows
