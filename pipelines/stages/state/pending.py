"""Rows that wait for their label or their session's end. They are kept as read, with what no later run can join."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.serving.served import same_rows
from recprep.pipelines.sources.base import CHUNK_ROWS, Chunk, InputFile, Origins, TableChunk
from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.pipelines.sources.joined import JoinedChunk
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged
from recprep.pipelines.stages.state.index import PENDING_ROWS, STATE, earlier_state
from recprep.schemas.features import MISSING, VARIABLE, Feature, Field
from recprep.transforms.core import arrow, hashing
from recprep.transforms.core.coded import Coded
from recprep.transforms.core.maths.fingerprints import fingerprints
from recprep.transforms.core.step import FILE, ORDER, ORDINAL, SPLIT
from recprep.transforms.keyed.kept import widened, without_values
from recprep.transforms.keyed.measures import flags, plain_name
from recprep.transforms.rows.series import KEPT_SPLIT, due_column, open_column

_UNIT_BYTES = 32 << 20
_SPLIT_NAME = "\0split name"


def pending_rows(job: Job, checked: CheckedRows) -> Iterator[pa.RecordBatch]:
    """With what identifies each, so that it is sampled and split as it would have been today."""
    if job.plan.config.keep_state and checked.goes_on is not None and len(rows := np.flatnonzero(checked.goes_on)):
        chunk, names = checked.unmerged or checked.chunk, _snapshot_names(job)
        columns = chunk.load(list(_types(job)), rows)
        columns |= {names[name]: column for name, column in chunk.load(list(names), rows).items()}
        columns |= {mark: pa.repeat(True, len(rows)) for mark in _comparison_marks(job)}
        columns |= {_SPLIT_NAME: _split_names(checked, rows)} | _open_tasks(checked, rows)
        yield pa.record_batch(columns | {name: column.take(rows) for name, column in checked.identity.items()})


def _split_names(checked: CheckedRows, rows: np.ndarray) -> pa.Array:
    """Null for a row past the last split."""
    return pa.array([*checked.plan.splits, None]).take(checked.flag(SPLIT)[rows].astype(np.int64))


def _open_tasks(checked: CheckedRows, rows: np.ndarray) -> dict[str, pa.Array]:
    """With `pending: task`, for each task whether a later run must still write the row for it."""
    tasks, has_fate = checked.plan.waits_for, ~checked.has(Fate.PENDING)[rows]
    were_open = checked.chunk.load(list(map(open_column, tasks)), rows)
    done = {open_column(task): has_fate & checked.flag(due_column(task))[rows] for task in tasks}
    return {name: pa.array(flags(were_open[name]) & ~done[name]) for name in done}


def _resumed_marks(job: Job, rows: pa.RecordBatch) -> dict[str, pa.Array]:
    """A new task is open in the rows that have not been written for any other."""
    names, earlier_names = rows.schema.names, earlier_state(job).kept_as.get(PENDING_ROWS, {})
    splits = rows[_SPLIT_NAME] if _SPLIT_NAME in names else pa.nulls(len(rows), pa.string())
    marks = {KEPT_SPLIT: pc.index_in(splits, pa.array(job.plan.splits)).cast(pa.int64())}
    all_open = np.ones(len(rows), bool)
    for name in (name for name in names if name.startswith(open_column(""))):
        all_open &= flags(rows[name])
    for task in job.plan.waits_for:
        kept = open_column(earlier_names.get(task, ""))
        marks[open_column(task)] = rows[kept] if kept in names else pa.array(all_open)
    return marks


def resumed_parts(job: Job) -> list[tuple[InputFile, KeyRange]]:
    if not (group := (state := earlier_state(job)).groups.get(PENDING_ROWS)):
        return []
    count = math.ceil(group.bytes / _UNIT_BYTES)
    file = InputFile(storage.join(state.folder, STATE, PENDING_ROWS), group.bytes // max(count, 1), 0, "pending/rows")
    return [(file, keys) for keys in group.ranges(count)]


def resumed_chunks(job: Job, file: InputFile, keys: KeyRange) -> Iterator[Chunk]:
    """A field that the config has gained since is missing."""
    for batch in merged(earlier_state(job).groups[PENDING_ROWS].layers, keys):
        for rows in (batch[start : start + CHUNK_ROWS] for start in range(0, len(batch), CHUNK_ROWS)):
            columns = {name: _as_type(rows, name, kind) for name, kind in _types(job).items()}
            for mark, field in _comparison_marks(job).items():
                if mark not in rows.schema.names:
                    columns[field.name] = _as_compared(columns[field.name], field)
            columns |= {name: rows[name] for name in (FILE, ORDINAL, SPLIT)} | _resumed_marks(job, rows)
            stored = {name: name for name in columns} | _snapshot_names(job)
            columns |= {
                name: rows[name] for name in stored.values() if name not in columns and name in rows.schema.names
            }
            for name, ids in (job.plan.logs[None].erased if job.plan.logs else {}).items():
                if stored.get(name) in columns:
                    columns[stored[name]] = without_values(columns[stored[name]], ids)
            numbers = rows[ORDER].to_numpy()
            yield TableChunk(Origins([file], np.zeros(len(rows), int), numbers, numbers + 1, "row"), 0, columns)


def restore_snapshot(job: Job, chunk: JoinedChunk, names: Iterable[str]) -> None:
    """Gives resumed rows the joined columns that they took from a snapshot on their own day.

    A row whose key is a joined value that a late event has changed keeps what it has found today.
    """
    stored, rows = _snapshot_names(job), np.arange(len(chunk))
    assert isinstance(chunk.inner, TableChunk)
    columns = chunk.inner.columns
    kept = {name: columns[each].slice(chunk.start, len(chunk)) for name, each in stored.items() if each in columns}
    for lookup in (each for each in job.plan.logs[None].lookups if each.is_snapshot):
        for name in {measure.name for measure in lookup.measures} & set(names):
            if plain_name(name) not in kept:
                continue
            same = np.ones(len(chunk), bool)
            for key, column in chunk.load([key for key in lookup.by if key in kept]).items():
                same &= _are_equal(column, kept[key])
            (today,) = chunk.load([name]).values()
            earlier = widened(kept.get(name, kept[plain_name(name)]), today.type)
            chunk.joined[name] = Coded(pa.concat_arrays([today, earlier.cast(today.type)]), rows + same * len(chunk))


def _are_equal(left: pa.Array, right: pa.Array) -> np.ndarray:
    """For keys, or lists of them."""
    if left.type.num_fields:
        return same_rows(Feature("int64", VARIABLE), *(arrow.from_values(*_filled(each)) for each in (left, right)))
    return flags(pc.equal(left, right).fill_null(False))


def _filled(lists: pa.Array) -> tuple[pa.Array, int, np.ndarray | None]:
    """Each key as a number, and one number for all that are missing."""
    keys, splits = arrow.flat_values(lists)
    numbers = pa.array(fingerprints(keys.fill_null(b""))) if keys.type == pa.large_binary() else keys.cast(pa.int64())
    return numbers.fill_null(MISSING["int64"]), VARIABLE, splits


def _snapshot_names(job: Job) -> dict[str, str]:
    """The fields from snapshots, and their joined keys, each with a name that changes if its join does."""
    lookups = job.plan.logs[None].lookups if job.plan.logs and not job.plan.config.sessions else ()
    wanted = {name for each in lookups if each.is_snapshot for name in (*each.fields, *each.by)}
    names = {}
    for lookup, measure in [(each, measure) for each in lookups for measure in each.measures]:
        if plain_name(measure.name) in wanted and (field := lookup.fields.get(plain_name(measure.name))):
            digest = hashing.hash_text(measure.name, lookup.table, lookup.by, measure.of, field.dtype, field.length)
            names[measure.name] = f"\0snapshot/{digest:x}"
    return names


def _comparison_marks(job: Job) -> dict[str, Field]:
    """The floats that conditions compare, each by the name of a column that says which values they were read for."""
    fields = (each for each in job.plan.source_fields.values() if each.compared)
    return {f"\0compared/{hashing.hash_text(each.name, sorted({*each.compared})):x}": each for each in fields}


def _as_compared(column: pa.Array, field: Field) -> pa.Array:
    """For floats that were read for other values: a float32 stands for a decimal in today's conditions."""
    rounded = column.cast(pa.float32())
    return pc.if_else(pc.equal(rounded.cast(column.type), column), conform(Entries(rounded), field)[0], column)


def _types(job: Job) -> Mapping[str, pa.DataType]:
    """The rows of an open session have been joined for good, and keep those values too."""
    types = {name: arrow.arrow_type(each.read_dtype, each.length) for name, each in job.plan.source_fields.items()}
    for lookup in job.plan.logs[None].lookups if job.plan.config.sessions else ():
        for aggregate, column in lookup.aggregates:
            if plain_name(aggregate.measure.name) in lookup.fields:
                types[aggregate.measure.name] = arrow.arrow_type(column.type.dtype, column.type.length)
    return types


def _as_type(rows: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
    if plain_name(name) not in rows.schema.names:
        return pa.nulls(len(rows), kind)
    if name not in rows.schema.names:
        return widened(rows[plain_name(name)], kind)
    return rows[name].cast(kind) if pa.types.is_floating(kind) else rows[name]
