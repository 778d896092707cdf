"""Parquet's INT96 timestamps, which Spark and Hive write by default. They are UTC, and do not say so."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines.sources.instants.nesting import rewritten, with_flat_fields
from recprep.schemas.features import Field


def int96_in_utc(reader: pq.ParquetFile, fields: Iterable[Field]) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """Gives the file's batches that zone, where a field's own zone would otherwise move their times."""
    is_needed = any(field.clock and field.clock.timezone != "UTC" for field in fields)
    if not is_needed or reader.metadata.created_by.startswith("impala"):  # Impala stores the wall clock.
        return lambda batch: batch
    stored = (reader.schema.column(index).physical_type for index in range(len(reader.schema)))

    def marked(column: pa.Field) -> pa.Field:
        return column.with_type(pa.timestamp(column.type.unit, "UTC")) if next(stored) == "INT96" else column

    def as_marked(array: pa.Array, column: pa.Field) -> pa.Array:
        return array.view(column.type) if pa.types.is_timestamp(array.type) and array.type != column.type else array

    described = pa.schema(with_flat_fields(column, marked) for column in reader.schema_arrow)
    return lambda batch: rewritten(batch, described, as_marked)
