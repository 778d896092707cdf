"""Makes a Beam PTransform of any columns. Elements are `pyarrow.RecordBatch`es."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.schemas.errors import DataError
from recprep.schemas.features import VARIABLE, Dtype, Feature
from recprep.transforms.core import arrow
from recprep.transforms.core.column import Column
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given
from recprep.transforms.core.step import FILTERED, SAMPLED_OUT, SPLIT, Specs
from recprep.transforms.core.types import ColumnType

Build = Callable[[Mapping[str, Column]], Program]
"""From a batch's columns to the program of those that replace them or are added."""
Retype = Callable[[pa.Field, Feature], Feature]
_DROPPING = {FILTERED, SAMPLED_OUT}
_BFLOAT16 = {b"recprep.dtype": b"bfloat16"}
_DTYPES: dict[Dtype, Sequence[Callable[[pa.DataType], bool]]] = {
    "bool": [pa.types.is_boolean],
    "uint8": [pa.types.is_uint8],
    "float16": [pa.types.is_float16],
    "int64": [pa.types.is_integer, pa.types.is_timestamp],
    "float32": [pa.types.is_floating],
    "bytes": [pa.types.is_string, pa.types.is_large_string, pa.types.is_binary, pa.types.is_large_binary],
}


class StepTransform(beam.PTransform):
    """Runs the program that `build` makes for a batch's columns. Other columns pass through, and a bad row raises.

    `retype` may change what the steps take a column for.
    """

    def __init__(self, build: Build, retype: Retype = lambda _, spec: spec) -> None:
        super().__init__()
        self._build, self._retype = build, retype

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | beam.ParDo(_ApplySteps(self._build, self._retype))


class SplitTransform(StepTransform):
    """For steps that decide the split. It gives a dict of each split's PCollection."""

    def __init__(self, build: Build, splits: Sequence[str]) -> None:
        super().__init__(build)
        self._splits = splits

    def expand(self, batches: beam.PCollection) -> Any:  # Beam warns of a truer annotation.
        marked = super().expand(batches)
        return {name: marked | name >> beam.Map(_rows_of, number) for number, name in enumerate(self._splits)}


def _rows_of(batch: pa.RecordBatch, split: int) -> pa.RecordBatch:
    return batch.filter(pc.equal(batch[SPLIT], split)).drop_columns(SPLIT)


class _ApplySteps(beam.DoFn):
    def __init__(self, build: Build, retype: Retype) -> None:
        self._build, self._retype = build, retype
        self._programs: dict[tuple[tuple[str, Feature], ...], Program] = {}

    def process(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if not len(batch):
            return
        found = ((field, _spec(field, batch.column(field.name))) for field in batch.schema)
        specs = {field.name: self._retype(field, spec) for field, spec in found if spec}
        program = self._compile(specs)
        computed = Computed(
            program, {name: _conform(batch.column(name), spec) for name, spec in program.inputs.items()}
        )
        outputs = computed.columns()
        dropped = {name: arrow.numbers(outputs[name]) for name in _DROPPING & outputs.keys()}
        for row, bad in computed.bad_rows.items():
            if FILTERED not in dropped or not dropped[FILTERED][row]:
                raise DataError(bad.describe(f"row {row} of a batch"))
        fields = {field.name: (field, batch.column(field.name)) for field in batch.schema}
        for name, spec in program.outputs.items():
            if name == SPLIT or not name.startswith("\0"):
                column = outputs[name]
                if name in fields and is_list(fields[name][0].type):
                    column = _as_list(column)
                metadata = _BFLOAT16 if spec.dtype == "bfloat16" else None
                fields[name] = pa.field(name, column.type, metadata=metadata), column
        result = pa.record_batch([column for _, column in fields.values()], pa.schema(f for f, _ in fields.values()))
        yield result.filter(~np.any(list(dropped.values()), axis=0)) if dropped else result

    def _compile(self, specs: Specs) -> Program:
        key = tuple(specs.items())
        if key not in self._programs:
            types = {name: ColumnType(spec.dtype, spec.length, spec.scalar) for name, spec in specs.items()}
            self._programs[key] = self._build({name: Given.column(name, kind) for name, kind in types.items()})
        return self._programs[key]


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _as_list(column: pa.Array) -> pa.Array:
    if not column.type.num_fields:
        column = pa.FixedSizeListArray.from_arrays(column, 1, mask=column.is_null())
    return column.cast(pa.large_list(column.type.value_type))


def _spec(field: pa.Field, column: pa.Array) -> Feature | None:
    """A list column whose rows are equally long, as tfx-bsl decodes fixed-length features, counts as a vector."""
    kind, length = field.type.value_type if pa.types.is_dictionary(field.type) else field.type, 1
    if pa.types.is_fixed_size_list(kind):
        kind, length = kind.value_type, kind.list_size
    elif is_list(kind):
        lengths = column.value_lengths().drop_null().unique().to_pylist()
        kind, length = kind.value_type, lengths[0] if len(lengths) == 1 and lengths[0] else VARIABLE
    if field.type.num_fields and pa.types.is_timestamp(kind):
        return None
    if field.metadata == _BFLOAT16:
        return Feature("bfloat16", length)
    dtype = next((dtype for dtype, tests in _DTYPES.items() if any(test(kind) for test in tests)), None)
    return dtype and Feature(dtype, length, scalar=field.name.startswith("weight/") and length == 1)


def _conform(column: pa.Array, spec: Feature) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if spec.length == 1 and column.type.num_fields:
        column = pc.list_element(column, 0)
    if pa.types.is_timestamp(column.type):
        # In UTC, since a zone's clock shows some times twice.
        column = pc.floor_temporal(column.cast(pa.timestamp(column.type.unit)), unit="millisecond")
        column = column.cast(pa.timestamp("ms"))
    unsigned = pa.types.is_uint64(getattr(column.type, "value_type", column.type))  # It keeps its bits, as in a job.
    return column.cast(arrow.arrow_type(spec.dtype, spec.length), safe=not unsigned)
