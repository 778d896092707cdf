"""Rows from a user's PCollection. They are staged in sorted runs, and from there on are units like any other.

Rows that still have their `ORIGIN` go back into the unit and order in which they were read, and others are ordered by
the hash of `key_fields`. Either way, how the runner bundled them leaves no trace.
"""

import json
import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from recprep.pipelines.report.counts import NO_SPLIT
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import CHUNK_BYTES, CHUNK_ROWS, Chunk, InputFile, Origins, Piece, TableChunk
from recprep.pipelines.stages.read.batches import ORDINAL_BITS, ORIGIN, ORIGIN_TYPE, Account
from recprep.pipelines.stages.read.elements import InMemory, content_hashes, tables_of
from recprep.pipelines.stages.read.rejects import write_rejects
from recprep.pipelines.stages.read.units import READ, InputUnits, Unit, input_units
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged
from recprep.pipelines.stages.shuffle.runs import SUBORDER, RunWriter
from recprep.schemas.errors import BadRow, ConfigError
from recprep.schemas.features import weight_column
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import ORDER

_BY_ORIGIN, _BY_KEY = "origin", "key"
_PLACE, _PROBLEM = "\0place", "\0problem"
_FILE = InputFile("rows", 1, 0, "rows")
_CHUNKS_A_UNIT = 16


@beam.ptransform_fn
def StageRows(rows: beam.PCollection, job: Job, accounts: Sequence[Any]) -> beam.PCollection:
    """`accounts` are side inputs: those of each `ReadRows` that the rows come from."""
    if not rows.is_bounded:
        raise ConfigError("rows: the PCollection is unbounded; limit it, as with Kafka's max_num_records")
    # Only the runs of a bundle's successful attempt reach the side input.
    runs = rows | beam.WindowInto(GlobalWindows()) | "Stage" >> beam.ParDo(_Stage(job, bool(accounts)))
    start = rows.pipeline | "Start" >> beam.Create([READ])
    return start | "List units" >> beam.Map(_finish, job, beam.pvalue.AsIter(runs), *accounts)


class _Stage(beam.DoFn):
    def __init__(self, job: Job, has_origins: bool) -> None:
        self._job, self._has_origins = job, has_origins

    def start_bundle(self) -> None:
        self._dicts: list[Any] = []
        self._tables: list[pa.Table] = []
        self._bytes = 0
        self._writers = {
            group: RunWriter(self._job.path("incoming", uuid.uuid4().hex)) for group in (_BY_ORIGIN, _BY_KEY)
        }

    def process(self, element: Any) -> None:
        if isinstance(element, pa.RecordBatch | pa.Table):
            # Of two columns with one name, the user's own is the later.
            self._add(pa.table(dict(zip(element.schema.names, element.columns, strict=True))))
            return
        self._dicts.append(element)
        if len(self._dicts) == CHUNK_ROWS:
            self._add_dicts()

    def finish_bundle(self) -> Any:
        self._add_dicts()
        self._flush()
        return [GlobalWindows.windowed_value((group, writer.finish())) for group, writer in self._writers.items()]

    def _add_dicts(self) -> None:
        if self._dicts:
            with self._job.attempt.task():
                names = [*self._job.plan.source_fields, ORIGIN, *map(weight_column, self._job.plan.config.tasks)]
                tables, self._dicts = tables_of(self._dicts, list(dict.fromkeys(names))), []
            for table in tables:
                self._add(table)

    def _add(self, table: pa.Table) -> None:
        if self._tables and (table.schema != self._tables[0].schema or self._bytes >= CHUNK_BYTES):
            self._flush()
        self._tables.append(table)
        self._bytes += table.nbytes

    def _flush(self) -> None:
        tables, self._tables, self._bytes = self._tables, [], 0
        if tables:
            with self._job.attempt.task():
                table = pa.concat_tables(tables)
                _refuse_weights(self._job, table)
                known = self._has_origins and ORIGIN in table.schema.names
                placed = table[ORIGIN].is_valid() if known else pa.repeat(False, len(table))
                for group, rows in ((_BY_ORIGIN, placed), (_BY_KEY, pa.compute.invert(placed))):
                    for batch in _staged(self._job, table.filter(rows), group):
                        self._writers[group].add(batch)


def _staged(job: Job, table: pa.Table, group: str) -> Iterator[pa.RecordBatch]:
    plan, done = job.plan, 0
    for chunk in (
        InMemory(plan.config.input, plan.source_fields, table=table).read([Piece(_FILE)]) if len(table) else ()
    ):
        columns, problems = chunk.load(list(plan.source_fields)), np.full(len(chunk), None)
        problems[list(chunk.bad_rows)] = [json.dumps(bad) for bad in chunk.bad_rows.values()]
        if group == _BY_ORIGIN:
            origins = table[ORIGIN][done : done + len(chunk)].combine_chunks().cast(ORIGIN_TYPE).flatten()
            keys = dict(zip((ORDER, SUBORDER, _PLACE), origins, strict=True))
        else:
            keys = Computed(job.shared("identity", lambda: _identity(job)), columns).columns()
            keys[SUBORDER] = content_hashes(columns.values())  # Several rows may have one key.
        done += len(chunk)
        yield pa.record_batch(columns | keys | {_PROBLEM: pa.array(problems, pa.string())})


def _refuse_weights(job: Job, table: pa.Table) -> None:
    for name in map(weight_column, job.plan.config.tasks):
        if name in table.schema.names and name not in job.plan.source_fields and table[name].null_count < len(table):
            raise ConfigError(
                f"rows: they have the column {name!r}, but the job computes its own weights and would lose these. "
                "Downsample with the config's downsample_negatives, or declare a field as its sample_weight"
            )


def _with_splits(job: Job, pieces: Sequence[Piece]) -> list[Piece]:
    """Where files decide the split, a row of no known file must not pass for a training row."""
    config = job.plan.config
    if not (config.input.time_windows or (config.splits and config.splits.files)):
        return [piece._replace(file=piece.file._replace(split=None)) for piece in pieces]
    if any(piece.file.split not in job.plan.splits for piece in pieces):
        raise ConfigError(
            f"splits: files decide them, so rows need the column {ORIGIN!r} of a ReadRows that has the same splits"
        )
    return list(pieces)


def _identity(job: Job) -> Program:
    if not job.plan.config.key_fields:
        raise ConfigError(
            f"key_fields: rows from a PCollection have no file or ordinal, so name the fields that identify one, "
            f"or keep the column {ORIGIN!r} that ReadRows gives them"
        )
    return job.plan.rows.only([ORDER])


def _finish(_: Any, job: Any, runs: Any, *accounts: Any) -> Any:
    job.once(
        f"{READ}.all", _list_units, runs, sorted((each for some in accounts for each in some), key=lambda a: a.unit)
    )
    return READ


def _list_units(job: Job, runs: Iterable[Any], accounts: Sequence[Account]) -> InputUnits:
    read, parts = InputUnits(size=0), list[tuple[Sequence[Piece], str, KeyRange]]()
    for group, found in runs:
        if found:
            read.add(InputUnits(groups={group: Group.of(found)}))
    for number, account in enumerate(accounts):
        read.tally.add(account.tally)
        read.counted_in[account.unit] = account.counted_in
        with write_rejects(job, f"read-{number:07}") as add:
            add(account.rejects)
        parts += [(account.pieces, _BY_ORIGIN, KeyRange(account.unit, account.unit + 1))] * (_BY_ORIGIN in read.groups)
    if keyed := read.groups.get(_BY_KEY):
        count = math.ceil(keyed.rows / _CHUNKS_A_UNIT / _chunk_rows(job))
        parts += [([Piece(_FILE)], _BY_KEY, keys) for keys in keyed.ranges(count)]
    read.size = sum(group.bytes for group in read.groups.values())
    read.staged_units = [
        Unit(f"{n:07}", _with_splits(job, p), read.size // len(parts), (g, k)) for n, (p, g, k) in enumerate(parts)
    ]

    # The rows that arrived are counted when they are transformed. What the user's transform dropped is filtered.
    arrived, rows = sum(group.rows for group in read.groups.values()), read.tally.rows
    rows["filtered"] = max(rows["read"] - rows["rejected"] - arrived, 0)
    rows["read"] = rows["rejected"] + rows["filtered"]
    if rows["read"]:
        read.tally.observed.by_split[NO_SPLIT] = rows - type(rows)(read=rows["read"])
    return read


def _chunk_rows(job: Job) -> int:
    return InMemory(job.plan.config.input, job.plan.source_fields, table=None).chunk_rows


def staged_chunks(job: Job, unit: Unit) -> Iterator[Chunk]:
    assert unit.staged, "the unit is not of staged rows"
    (group, keys), read, most = unit.staged, input_units(job), _chunk_rows(job)
    files = [piece.file for piece in unit.pieces]
    for batch in merged(read.groups[group].layers, keys):
        for rows in (batch[start : start + most] for start in range(0, len(batch), most)):
            if group == _BY_ORIGIN:
                file, ordinal = np.divmod(rows[SUBORDER].to_numpy(), 1 << ORDINAL_BITS)
                origins = Origins(files, file, ordinal, rows[_PLACE].to_numpy(), read.counted_in[keys.low or 0])
            else:
                hashes = rows[ORDER].to_numpy()
                origins = Origins(files, np.zeros(len(rows), int), hashes, hashes, "key hash")
            bad = np.flatnonzero(rows[_PROBLEM].is_valid()).tolist()
            bad_rows = {row: BadRow(*json.loads(rows[_PROBLEM][row].as_py())) for row in bad}
            yield TableChunk(
                origins, rows.nbytes, {name: rows[name] for name in job.plan.source_fields}, bad_rows=bad_rows
            )
