"""What masking and downcasting cost and save, found by running those very steps on the sample."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from recprep.pipelines.report import sizes
from recprep.pipelines.report.distributions import rounded
from recprep.pipelines.report.document import Precision
from recprep.schemas.features import Feature
from recprep.schemas.output import Output
from recprep.transforms.core.column import Column
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.on_arrow import Computed, to_stack
from recprep.transforms.core.program import Program
from recprep.transforms.core.stack import Stack
from recprep.transforms.plan import Plan

_VALUES_FOR_MEDIAN = 1 << 15


def recomputed(plan: Plan, columns: Mapping[str, Column], read: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Some of the plan's columns for rows as they were read."""
    return Computed(Program(columns, plan.features.fit), read, serving=True).columns()


def measure_precision(plan: Plan, read: Mapping[str, pa.Array]) -> list[Precision]:
    lossy = [column for step in plan.features.steps if step.operation.loss for column in step.columns]
    wanted = {f"after {number}": column for number, column in enumerate(lossy)}
    wanted |= {f"before {number}": column.inputs[0] for number, column in enumerate(lossy)}
    columns = recomputed(plan, wanted, read)
    return [
        compare(
            column.name,
            column.operation.loss or "",
            (column.inputs[0].type.stored, columns[f"before {number}"]),
            (column.type.stored, columns[f"after {number}"]),
            plan.config.output,
        )
        for number, column in enumerate(lossy)
    ]


def compare(
    name: str, step: str, before: tuple[Feature, pa.Array], after: tuple[Feature, pa.Array], output: Output
) -> Precision:
    """A column before and after a step that changes each value on its own."""
    old, new = flat_numbers(before[1]), flat_numbers(after[1])
    real = np.isfinite(old)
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


def bytes_saved(name: str, before: tuple[Feature, pa.Array], after: tuple[Feature, pa.Array], output: Output) -> float:
    old, new = before[1], after[1]
    rows = sizes.rows_to_measure(old)
    was = sizes.bytes_a_row(name, before[0], old[:rows], output)
    return rounded(was - sizes.bytes_a_row(name, after[0], new[:rows], output), 4)


def flat_numbers(column: pa.Array) -> np.ndarray:
    """The values end to end, as floats that hold them exactly, but for integers past 2**53. An absent one is NaN."""
    stack = to_stack(column)
    floats = stack.values.astype(np.float64 if stack.values.dtype == np.int64 else np.float32, copy=False)
    return Stack(floats, stack.absent).filled(NumPyMaths, np.nan).reshape(-1)


def _median(values: np.ndarray) -> float:
    return rounded(float(np.median(values)), 4) if len(values) else 0
