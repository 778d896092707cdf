"""An input's rows as Arrow batches, for a user's own transforms."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import Chunk, InputFile, Piece, Source
from recprep.pipelines.sources.checked import refuse_bad_rows
from recprep.pipelines.sources.files.listing import list_inputs
from recprep.pipelines.stages.read.guards import RejectBudget, read_unchanged
from recprep.pipelines.stages.read.tally import Tally
from recprep.pipelines.stages.read.units import group_files, is_large, unit_bytes
from recprep.schemas.features import Field
from recprep.transforms.core import arrow
from recprep.transforms.plan import Plan

ORIGIN = "recprep.origin"
"""A column that says where each row was read: its `unit`, its `position` in that, and the `place` for messages."""
ORIGIN_TYPE = pa.struct(dict.fromkeys(("unit", "position", "place"), pa.int64()))
ORDINAL_BITS = 40


class Account(NamedTuple):
    """What reading one unit found, besides its good rows."""

    unit: int
    pieces: list[Piece]
    counted_in: str
    tally: Tally
    rejects: str


def read_batches(
    pipeline: beam.Pipeline, plan: Plan, files: Sequence[InputFile], reader: int
) -> tuple[beam.PCollection, beam.PCollection]:
    """The batches, and an `Account` for each unit. `reader` keeps apart the units of inputs that a user flattens."""
    config = plan.config
    fields = {field.name: field for field in config.input.declared_fields()} | dict(plan.source_fields)
    # A field that the files lack may be one that the user's transform makes. If not, the job finds that no row has it.
    first = next((file for file in files if file.size), files[0])
    known = {name.casefold() for name in open_source(config.input, _as_optional(fields), files).names(first)}
    lacking = {name: field for name, field in fields.items() if name.casefold() not in known}
    fields = {name: replace(field, used_length=None) for name, field in (fields | _as_optional(lacking)).items()}
    needed = {name: field for name, field in lacking.items() if name in plan.source_fields and not field.optional}
    source = open_source(config.input, fields, files, config.ignore_data_errors)
    fixed = files if files[0].version else None  # A second listing might find a later snapshot.
    read = (
        pipeline
        | "Start" >> beam.Create([None])
        | "List files" >> beam.FlatMap(_list_files, config, fixed).with_output_types(tuple[int, object])
        | "Spread files" >> beam.GroupByKey()
        | "Cut large files" >> beam.FlatMap(_cut, source, reader).with_output_types(tuple[int, object])
        | "Spread units" >> beam.GroupByKey()
        | "Read" >> beam.FlatMap(_read, config, source, first, needed if source.has_schema else {})
    )
    batches = read | "Rows" >> beam.Filter(lambda each: not isinstance(each, Account))
    return batches, read | "Accounts" >> beam.Filter(lambda each: isinstance(each, Account))


def _as_optional(fields: Mapping[str, Field]) -> dict[str, Field]:
    return {name: replace(field, optional=True) for name, field in fields.items()}


def _list_files(_: Any, config: Any, fixed: Any) -> Any:
    files = fixed or list_inputs(config.input, None, config.splits, config.input.zone_of(config.time))
    total = sum(file.size for file in files)
    return ((number, (group, total)) for number, group in enumerate(group_files(files, total)))


def _cut(grouped: Any, source: Any, reader: Any) -> Any:
    number, ((files, total),) = grouped
    cut = source.cut(files[0], unit_bytes(total)) if is_large(files[0], total) else ()
    for part, pieces in enumerate([[piece] for piece in cut] or [list(map(Piece, files))]):
        yield reader << 48 | number << 20 | part, (pieces, total)


def _read(grouped: Any, config: Any, source: Any, first: Any, needed: Any) -> Any:
    """`needed` are the fields that the file `first` lacks. One that another file has is not made by the user."""
    unit, ((pieces, total),) = grouped
    tally, rejects, counted_in, budget = Tally(), [], "row", RejectBudget(config.max_rejected_fraction, total)
    for chunk in read_unchanged(source, pieces):
        if needed and len(chunk) and (logged := needed.keys() - _wholly_absent(chunk)):
            _require(source, first, {name: needed[name] for name in logged})
            needed = {name: field for name, field in needed.items() if name not in logged}
        refuse_bad_rows(chunk, chunk.bad_rows, config.ignore_data_errors)
        budget.spend(chunk, chunk.bad_rows)
        rejects.append(tally.reject(chunk, chunk.bad_rows))
        tally.rows["read"] += len(chunk)
        counted_in = chunk.origins.unit
        yield from _batch(chunk, source, unit)
    yield Account(unit, pieces, counted_in, tally, "".join(rejects))


def _wholly_absent(chunk: Chunk) -> set[str]:
    return {name for name, rows in chunk.absent().items() if rows.all()}


def _require(source: Source, file: InputFile, fields: Mapping[str, Field]) -> None:
    """Raises what a job would, if the file may not lack these fields."""
    next(iter(replace(source, fields={**source.fields, **fields}).read([Piece(file)])), None)


def _batch(chunk: Chunk, source: Source, unit: int) -> Iterator[pa.RecordBatch]:
    origins = chunk.origins
    if len(rows := np.delete(np.arange(len(chunk)), list(chunk.bad_rows))):
        positions = origins.file[rows].astype(np.int64) << ORDINAL_BITS | origins.ordinal[rows]
        origin = pa.StructArray.from_arrays(
            [np.full(len(rows), unit), positions, origins.place[rows]], type=ORIGIN_TYPE
        )
        columns = {
            name: for_users(column, source.fields[name])
            for name, column in chunk.load(list(source.fields), rows).items()
        }
        yield pa.record_batch(columns | {ORIGIN: origin})


def for_users(column: pa.Array, field: Field) -> pa.Array:
    """Times as timestamps, and text as strings unless it is not UTF-8."""
    if not (field.clock or field.dtype == "bytes"):
        return column
    values, splits = arrow.flat_values(column)
    with contextlib.suppress(pa.ArrowInvalid):
        values = values.cast(pa.timestamp("ms", "UTC") if field.clock else pa.large_string())
    return arrow.from_values(values, field.length, splits, arrow.nulls(column))
