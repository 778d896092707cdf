"""Reading the input or a table for the joins."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.pipelines.sources.joined import JoinedChunk
from recprep.pipelines.stages.join.attach import attach, is_joined_already
from recprep.pipelines.stages.join.current import read_current
from recprep.pipelines.stages.join.fates import check_log_rows, computed_checks
from recprep.pipelines.stages.join.records import ColumnReader, without_empty_texts
from recprep.pipelines.stages.read.chunks import read_unit
from recprep.pipelines.stages.read.cuts import units_of_log
from recprep.pipelines.stages.read.guards import read_unchanged
from recprep.pipelines.stages.read.units import Unit
from recprep.transforms.keyed.by_list import for_each_key
from recprep.transforms.keyed.kept import without_values
from recprep.transforms.keyed.records import EARLIEST, LATEST
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.rounds import key_column
from recprep.transforms.plan.serving import StoredJoin, StoredRows
from recprep.transforms.rows.events import TIME


def rows_in_round(job: Job, log: Log, number: int, unit: Unit) -> Iterator[tuple[JoinedChunk, CheckedRows]]:
    """With the answers of the rounds before. The good rows are those that the round is sent."""
    sees_all = number < len(log.rounds) and log.rounds[number][0].sees_all
    finds_repeats = number < len(log.rounds) and log.rounds[number][0].unique
    if (sees_all and is_joined_already(job, unit)) or (finds_repeats and unit.resumed):
        return
    for chunk in attach(job, log, number, unit, _chunks(job, log, unit)):
        if finds_repeats:
            checked, _ = computed_checks(job, log, unit, chunk, sees_all)
            checked.reject(chunk.bad_rows)
            times = checked.flag(TIME)
            checked.mark(Fate.FILTERED, (times < EARLIEST) | (times > LATEST))  # A later round judges these.
        else:
            checked = check_log_rows(job, log, unit, chunk, sees_all)
        yield chunk, checked


def read_table(job: Job, join: StoredJoin) -> Iterator[StoredRows]:
    """A published table in parts, as a join sees it; or the state of a join with `refresh`."""
    lookup, log = join.lookup, job.plan.logs[join.lookup.table]
    if lookup.refresh:
        yield from read_current(job, lookup)
        return
    keys = {key_column(str(number)): theirs for number, (_, theirs) in enumerate(lookup.keys)}
    values = {each.name: each.of for each in lookup.measures if each.of and each.name in lookup.fields}
    read = ColumnReader(keys | {of: lookup.sent[of] for of in values.values()})
    for unit in units_of_log(job, log.name):
        for chunk, checked in rows_in_round(job, log, len(log.rounds), unit):
            if not len(rows := np.flatnonzero(checked.good())):
                continue
            table = pa.record_batch(read(chunk, rows))
            for key, erased in zip(keys, join.erased, strict=True):
                if (kept := without_values(without_empty_texts(table[key]), erased)).null_count:
                    table = table.filter(kept.is_valid())
            fields = {name: table[of] for name, of in values.items()}
            unmatched = {name: pa.nulls(1, each.type) for name, each in fields.items()}
            for measure in (each for each in lookup.measures if each.entries and each.name in fields):
                for columns in (fields, unmatched):
                    columns[measure.name] = for_each_key(columns[measure.name], measure.entries)
            yield StoredRows([table[key] for key in keys], fields, unmatched)


def _chunks(job: Job, log: Log, unit: Unit) -> Iterator[Chunk]:
    if log.name:
        return read_unchanged(job.tables[log.name].source, unit.pieces)
    return read_unit(job, unit, fields=log.fields)
