"""Reads a config's input, or a sample from all over it, and finds what its features could do without."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.report.precision import flat_numbers, recomputed
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.sample import sample_rows
from recprep.schemas.errors import DataError
from recprep.schemas.features import Dtype, Feature
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.core.column import Column, Operation
from recprep.transforms.core.on_arrow import applied, to_stack
from recprep.transforms.core.program import Program
from recprep.transforms.features.downcast import Downcasting
from recprep.transforms.plan import Plan

_HEAD_ROWS = 1024
_NARROWER: dict[str, Sequence[Dtype]] = {
    "float32": ("bool", "uint8", "bfloat16", "float16"),
    "int64": ("bool", "uint8"),
}


def changed_by(operation: Operation, column: pa.Array) -> pa.Array:
    return applied(operation, column, serving=True).columns()["result"]


@dataclass
class Findings:
    """What the rows so far show about one feature as it is stored now."""

    name: str
    spec: Feature
    head: pa.Array
    """Its first rows."""
    lossless: Sequence[Dtype]
    """The narrower dtypes that hold every value, narrowest first."""
    varying: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))
    """For a vector, true for each column that is not constant."""

    def add(self, column: pa.Array) -> None:
        values = flat_numbers(column)
        narrowed = ((dtype, changed_by(Downcasting(dtype), column)) for dtype in self.lossless)
        self.lossless = [
            dtype for dtype, each in narrowed if np.array_equal(flat_numbers(each), values, equal_nan=True)
        ]
        if self.spec.length > 1:
            table, first = to_stack(column).values[0], to_stack(self.head).values[0, 0]
            self.varying = self.varying | ((table != first) & ((table == table) | (first == first))).any(axis=0)
        if len(self.head) < _HEAD_ROWS and column is not self.head:
            self.head = pa.concat_arrays([self.head, column[: _HEAD_ROWS - len(self.head)]])


def survey(job: JobSpec, rows: int | None) -> tuple[dict[str, Findings], int]:
    """The numeric features that need no fit, or have an earlier one; and the number of rows that were read."""
    plan = job.plan.fitted(job.earlier_fit.fit()) if job.earlier_fit else job.plan
    program, found, total = _computable(plan), dict[str, Findings](), 0
    source = open_source(plan.config.input, plan.source_fields, job.files)
    parts = sample_rows(source, job.files, rows or sys.maxsize, list(program.inputs))
    for count, read, _ in (part for part in parts if part.rows):
        total += count
        for name, column in recomputed(plan, program.columns, read).items():
            spec = program.outputs[name]
            found.setdefault(name, Findings(name, spec, column, _NARROWER.get(spec.dtype, ()))).add(column)
    if not total:
        raise DataError("No data: no good row was found. `recprep run` says what is wrong with the input.")
    return found, total


def _computable(plan: Plan) -> Program:
    """Leaves out ids, extracted copies, which follow their source, and what joins or a user's function make."""

    def is_computable(column: Column) -> bool:
        path = Origin.of(column).path
        is_fitted = all(each.entry is None or each.entry in plan.features.fit.statistics for each in path)
        is_read = not path[-1].inputs and all(len(each.inputs) == 1 for each in path[:-1])
        return is_read and is_fitted and not column.type.scalar and column.type.dtype != "bytes"

    features = plan.features
    return features.only(
        name
        for name, column in features.columns.items()
        if is_computable(column) and not features.outputs[name].cardinality
    )
