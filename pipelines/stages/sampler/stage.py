"""The sampler's steps in a job. All that grows with the rows or the tables is spread over tasks.

Beside the transform, whose tasks make records of the rows, the tables are read by unit. The records are regrouped by
key and reduced. Beside the writing of the shards, one task then writes the folder.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.records import ROW_BITS
from recprep.pipelines.stages.phase import Phase, Stage, result_of
from recprep.pipelines.stages.read.cuts import units_of_log
from recprep.pipelines.stages.read.units import Unit
from recprep.pipelines.stages.sampler import earlier
from recprep.pipelines.stages.sampler.edges import LISTS, OF_TABLE, Pairs, distinct_pairs, remembered, user_lists
from recprep.pipelines.stages.sampler.folder import write_folder
from recprep.pipelines.stages.sampler.items import ItemFeatures, distinct_items, item_records
from recprep.pipelines.stages.sampler.records import ITEM_RECORDS, RecordWriter
from recprep.pipelines.stages.sampler.tables import chunks_of, sampler_of, tables_of
from recprep.pipelines.stages.shuffle.group import Group, Grouped
from recprep.pipelines.stages.shuffle.regroup import Part, count_parts, regrouping
from recprep.pipelines.stages.shuffle.runs import Run, RunWriter
from recprep.pipelines.stages.sums import Sum
from recprep.schemas.errors import DataError
from recprep.schemas.sampler import HARD, ITEMS, MAX_EDGES, MAX_ITEMS, MAX_USERS
from recprep.transforms.core import arrow
from recprep.transforms.plan.sampler_tables import ITEM, USER

_RECORDS, REDUCED, _WRITTEN = "sampler-records", "sampler-reduced", "sampler"
_PART_BYTES = 32 << 20


class _TableUnit(NamedTuple):
    kind: str
    unit: Unit


class _HeldOutRun(NamedTuple):
    number: int
    run: Run


class Reduced(Sum):
    """The runs of each list are in the order of their keys."""

    items: list[Run] = []
    users: list[Run] = []
    held_out: list[Run] = []
    edges: dict[str, int] = {}
    """By kind."""


def reading_tables(job: Job, transform: str) -> list[Phase]:
    """To be listed after the phase `transform` in its stage, since it finishes with that one's records too."""
    return [Phase(_RECORDS, _list_sources, _send, Grouped, partial(_with_rows, transform))] if job.plan.sampler else []


def writing_sampler(job: Job) -> list[Stage]:
    if not job.plan.sampler:
        return []
    reducing = regrouping(job, _RECORDS, REDUCED, _count_parts, _reduce, Reduced, _within_limits)
    return [*reducing, [Phase(_WRITTEN, _one_task, _write, is_light=True)]]


def _list_sources(job: Job) -> Iterator[_TableUnit | _HeldOutRun]:
    for kind, table in sampler_of(job).tables.items():
        yield from (_TableUnit(kind, unit) for unit in units_of_log(job, table.name))
    yield from (_HeldOutRun(*each) for each in enumerate(earlier.earlier_sampler(job).held_out.runs))


def _send(job: Job, source: _TableUnit | _HeldOutRun) -> Grouped:
    if isinstance(source, _TableUnit):
        return _send_table(job, *source)
    writer = RecordWriter(job, f"held-out-{source.number:07}")
    for pairs in earlier.held_out_pairs(job, source.run):
        writer.add_pairs(pairs)
    return writer.finish()


def _send_table(job: Job, kind: str, unit: Unit) -> Grouped:
    writer, place = RecordWriter(job, f"{kind}-{unit.name}"), int(unit.name) << ROW_BITS
    for read in tables_of(job)[kind].read(chunks_of(job, sampler_of(job).tables[kind].name, unit)):
        if kind == ITEMS:
            features = ItemFeatures.of(job)(read.chunk, read.rows, read.values)
            writer.add_items(item_records(features, read.keys[ITEM], read.weights))
            continue
        count = len(read.rows)
        pairs = Pairs.of(read.keys[USER], read.keys.get(ITEM, np.zeros(count, np.int64)), OF_TABLE[kind])
        if kind == HARD:
            pairs = pairs._replace(weights=read.weights, places=place + np.arange(count))
        writer.add_pairs(pairs)
        place += count
    return writer.finish()


def _with_rows(transform: str, job: Job, records: Grouped) -> Grouped:
    records.add(result_of(job, transform).for_sampler.model_copy(deep=True))
    return records


def _count_parts(job: Job, group: Group) -> int:
    return count_parts(group.bytes, _PART_BYTES)


def _reduce(job: Job, part: Part) -> Reduced:
    tables, writer = tables_of(job), RunWriter(job.path("sampler", "reduced", part.group, f"{part.number:07}"))
    if part.group == ITEM_RECORDS:
        for items in distinct_items(part.batches, tables.get(ITEMS)):
            job.attempt.check_running()
            writer.add(items)
        return Reduced(items=_finished(writer))
    held_out = RunWriter(job.staged(earlier.HELD_OUT, f"{part.number:07}"), durable=True)
    edges = dict.fromkeys(LISTS, 0)
    for pairs in distinct_pairs(part.batches, tables):
        job.attempt.check_running()
        users = user_lists(pairs, tables)
        writer.add(users)
        for kind, name in LISTS.items():
            edges[kind] += len(arrow.flat_values(users[name])[0])
        if sampler_of(job).config.has_edge_table:
            held_out.add(remembered(pairs).records(with_ranks=False))
    return Reduced(users=_finished(writer), held_out=_finished(held_out), edges=edges)


def _finished(writer: RunWriter) -> list[Run]:
    """These runs are read whole, so they need no histogram."""
    return [replace(run, histogram="") for run in writer.finish()]


def _within_limits(job: Job, total: Reduced) -> Reduced:
    """The task that writes the folder holds no more than the limits allow, since they are checked before it starts."""
    counts = {"items": (sum(run.rows for run in total.items), MAX_ITEMS)}
    counts["users with edges"] = sum(run.rows for run in total.users), MAX_USERS
    counts |= {f"distinct {kind.replace('-', ' ')}s": (count, MAX_EDGES) for kind, count in total.edges.items()}
    for what, (count, limit) in counts.items():
        if count > limit:
            raise DataError(
                f"negative_sampler: there are {count:,} {what}, and the limit is {limit:,}. Give it a table that has "
                "only the most useful ones"
            )
    return total


def _one_task(job: Job) -> list[None]:
    return [None]


def _write(job: Job, _: None) -> None:
    reduced = result_of(job, REDUCED)
    write_folder(job, reduced.items, reduced.users)
    if runs := [replace(run, path=run.path.removeprefix(job.staged(""))) for run in reduced.held_out]:
        storage.write(job.staged(earlier.HELD_OUT_INDEX), earlier.HeldOut(runs=runs).model_dump_json().encode())
