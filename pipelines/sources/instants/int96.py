"""Parquet's INT96 timestamps, which Spark and Hive write by default. They are UTC, and do not say so."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines.sources.instants.nesting import rewritten, with_flat_fields, with_timestamps
from recprep.schemas.features import Field


def int96_in_utc(reader: pq.ParquetFile, fields: Iterable[Field]) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """Gives the file's batches that zone, where a field's own zone would otherwise move their times."""
    is_needed = any(field.clock and field.clock.timezone != "UTC" for field in fields)
    if not is_needed or (reader.metadata.created_by or "").startswith("impala"):  # Impala stores the wall clock.
        return lambda batch: batch
    paths = reader.reader.column_paths

    def marked(column: pa.Field) -> pa.Field:
        leaves = (reader.schema.column(index) for index, path in enumerate(paths) if path[0] == column.name)
        return with_flat_fields(column, lambda flat: _in_utc(flat) if next(leaves).physical_type == "INT96" else flat)

    described = [marked(column) for column in with_timestamps(reader.schema_arrow)]
    return lambda batch: rewritten(batch, described, _as_marked)


def _in_utc(column: pa.Field) -> pa.Field:
    return column.with_type(pa.timestamp(column.type.unit, "UTC"))


def _as_marked(array: pa.Array, column: pa.Field) -> pa.Array:
    return array.view(column.type) if pa.types.is_timestamp(array.type) else array
