"""What masking and downcasting cost and save, found by running those very steps on the sample."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recprep.pipelines.report import sizes
from recprep.pipelines.report.distributions import rounded
from recprep.pipelines.report.document import Precision
from recprep.schemas.features import MISSING, Feature
from recprep.schemas.output import Output
from recprep.transforms.core import arrow
from recprep.transforms.core.column import Column
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.program import Program
from recprep.transforms.plan import Plan

_VALUES_FOR_MEDIAN = 1 << 15


def run_eagerly(plan: Plan, columns: Mapping[str, Column], read: Mapping[str, pa.Array]) -> dict[str, Tensor]:
    """Some of the plan's columns for rows as they were read. On few rows this beats tracing."""
    program, lengths = Program(columns, plan.features.fit), plan.used_lengths
    tensors = {
        name: arrow.to_tensor(read[name], replace(spec, length=lengths.get(name, spec.length)))
        for name, spec in program.inputs.items()
    }
    return program.apply(tensors, serving=True)


def measure_precision(plan: Plan, read: Mapping[str, pa.Array]) -> list[Precision]:
    lossy = [column for step in plan.features.steps if step.operation.loss for column in step.columns]
    wanted = {f"after {number}": column for number, column in enumerate(lossy)}
    wanted |= {f"before {number}": column.inputs[0] for number, column in enumerate(lossy)}
    tensors = run_eagerly(plan, wanted, read)
    return [
        compare(
            column.name,
            column.operation.loss or "",
            (column.inputs[0].type.stored, tensors[f"before {number}"]),
            (column.type.stored, tensors[f"after {number}"]),
            plan.config.output,
        )
        for number, column in enumerate(lossy)
    ]


def compare(
    name: str, step: str, before: tuple[Feature, Tensor], after: tuple[Feature, Tensor], output: Output
) -> Precision:
    """A column before and after a step that changes each value on its own."""
    old, new = flat_numbers(before[1]), flat_numbers(after[1])
    real = np.isfinite(old) & (old != MISSING["float32"])
    old, new = (old, new) if real.all() else (old[real], new[real])
    errors, non_zero = np.abs(new - old), np.flatnonzero(old)
    relative = errors[non_zero] / np.abs(old[non_zero])
    some = slice(None, None, len(non_zero) // _VALUES_FOR_MEDIAN + 1)
    return Precision(
        feature=name,
        step=step,
        largest_error=rounded(errors.max(initial=0), 4),
        typical_error=_median(errors[non_zero[some]]),
        largest_relative_error=rounded(relative.max(initial=0), 4),
        typical_relative_error=_median(relative[some]),
        bytes_saved_a_row=bytes_saved(name, before, after, output),
    )


def bytes_saved(name: str, before: tuple[Feature, Tensor], after: tuple[Feature, Tensor], output: Output) -> float:
    old, new = arrow.to_column(before[1]), arrow.to_column(after[1])
    rows = sizes.rows_to_measure(old)
    was = sizes.bytes_a_row(name, before[0], old[:rows], output)
    return rounded(was - sizes.bytes_a_row(name, after[0], new[:rows], output), 4)


def flat_numbers(tensor: Tensor) -> np.ndarray:
    """The values end to end, as floats that hold them exactly, but for integers past 2**53."""
    values = np.asarray(tensor.values if isinstance(tensor, tf.RaggedTensor) else tensor).reshape(-1)
    return values.astype(np.float64 if values.dtype == np.int64 else np.float32, copy=False)


def _median(values: np.ndarray) -> float:
    return rounded(float(np.median(values)), 4) if len(values) else 0
