"""The second half of a round: each task sweeps one range of keys, of all the sides of one sort."""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.join.coverage import coverage
from recprep.pipelines.stages.join.cursor import Cursor
from recprep.pipelines.stages.join.errors import repeated_keys
from recprep.pipelines.stages.join.keeping import Keeper
from recprep.pipelines.stages.join.records import no_records
from recprep.pipelines.stages.join.results import broadcast_sides, group_name, needs_sorting, sent
from recprep.pipelines.stages.join.times import settled_time
from recprep.pipelines.stages.shuffle.group import Group, Grouped, groups_of
from recprep.pipelines.stages.shuffle.merge import KeyRange, merged, unsorted
from recprep.pipelines.stages.shuffle.regroup import count_parts, discard_groups, merged_groups
from recprep.pipelines.stages.shuffle.runs import RunReader, RunWriter, even_bounds, write_run
from recprep.pipelines.stages.state.index import earlier_state
from recprep.schemas.errors import DataError
from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.arrivals import Held, apart, as_served, since_served
from recprep.transforms.keyed.blocks import stored_sides, sweep_blocks
from recprep.transforms.keyed.grouped import MAX_KEYS
from recprep.transforms.keyed.k_core import MAX_ROWS, outside_core
from recprep.transforms.keyed.kept import as_today
from recprep.transforms.keyed.measures import OWN, Measure, by_side, with_terms
from recprep.transforms.keyed.records import END_OF_TIME, POSITION
from recprep.transforms.keyed.session_cuts import cut_sessions
from recprep.transforms.keyed.sweep import Answers, sweep
from recprep.transforms.keyed.unique import find_repeats
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.joins.rounds import Grouping

PART_BYTES = 24 << 20
SPAN_ROWS = 1 << 17
"""So many records at a time stay in the processor's cache."""
SWEEP_BYTES = 192 << 20
"""A bucket that would take more memory than this is swept in blocks."""
_ANSWER_BYTES = 16 << 20
_LAST_KEY = 2**63 - 1

Sides = Mapping[str, Iterable[pa.RecordBatch]]


class Part(NamedTuple):
    grouping: int
    number: int
    keys: KeyRange


class Swept(Grouped):
    """It has a group of answers for each sort."""

    state: Grouped = Grouped()
    changed: Counter[str] = Counter()
    """By a label's key in the config, the written labels that late events would have changed."""


def list_parts(name: str | None, number: int, job: Job) -> Iterator[Part]:
    log = job.plan.logs[name]
    for index, grouping in enumerate(log.rounds[number]):
        groups = [group for group in _groups(job, sent(log, number), grouping).values() if group.rows]
        if groups and grouping.core:
            if groups[0].rows > MAX_ROWS:
                raise DataError(
                    f"preprocess.k_core: it takes up to {MAX_ROWS:,} rows, and there are {groups[0].rows:,}"
                )
            yield Part(index, 0, KeyRange())
        elif groups:
            count = count_parts(sum(group.bytes for group in groups), PART_BYTES)
            bounds = even_bounds(np.sum([group.histogram for group in groups], axis=0), count)
            ranges = pairwise([None, *sorted({bound & ~END_OF_TIME for bound in bounds}), None])
            yield from (Part(index, at, KeyRange(*ends)) for at, ends in enumerate(ranges))


def answer_part(name: str | None, number: int, job: Job, part: Part) -> Swept:
    log = job.plan.logs[name]
    grouping = log.rounds[number][part.grouping]
    groups, empty = _groups(job, sent(log, number), grouping), no_records(grouping)
    grouping = grouping.without(grouping.sides.keys() - groups.keys())
    width = max(group.bytes // max(group.rows, 1) for group in groups.values())
    most = max(SWEEP_BYTES // (len(groups) * (2 * width + 64) + 16 * len(grouping.measures)), 1)
    writer, scratch = RunWriter(job.path("answers", grouping.name, f"{part.number:07}")), job.path(uuid.uuid4().hex)
    with repeated_keys(job, grouping), Keeper(job, log, grouping, part.number) as keeper:
        if grouping.core:
            records = chain.from_iterable(unsorted(groups[OWN].layers, part.keys))
            found: Iterable[Answers] = [outside_core(grouping.core, groups[OWN].rows, records)]
        else:
            cursors = {
                side: Cursor(keeper.erased(side, _records(job, grouping, side, group, part, empty[side])), empty[side])
                for side, group in groups.items()
            }
            spans = _spans(cursors, min(SPAN_ROWS, math.ceil(most / 2), MAX_KEYS // len(groups)), most)
            found = _answers(job, log, grouping, spans, scratch, keeper)
        for answers in found:
            for batch in answers.batches(_ANSWER_BYTES):
                writer.add(batch.rename_columns([ORDER if n == POSITION else n for n in batch.schema.names]))
    state = Grouped(groups=groups_of(keeper.finish()))
    return Swept(groups={grouping.name: Group.of(writer.finish())}, state=state, changed=keeper.changed)


def gather(name: str | None, number: int, job: Job, total: Swept) -> Swept:
    discard_groups(job, sent(job.plan.logs[name], number))
    return total


def _groups(job: Job, source: str, grouping: Grouping) -> dict[str, Group]:
    """The records of each side that is sorted, after those that the run before kept."""
    small, groups = broadcast_sides(job, grouping), merged_groups(job, source)
    sides = [side for side in grouping.sides if side not in small] if needs_sorting(job, grouping) else []
    kept = {side: earlier_state(job).groups.get(grouping.sides[side].state, Group()) for side in sides}
    return {side: _both(kept[side], groups[group_name(grouping, side)]) for side in sides}


def _records(
    job: Job, grouping: Grouping, side: str, group: Group, part: Part, empty: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    """A side's records in order. Those that the run before kept may have had other columns."""
    name, state = grouping.sides[side].state, earlier_state(job)
    kept_layers = len(state.groups[name].layers) if name in state.groups else 0

    def adapt(layer: int, records: pa.RecordBatch) -> pa.RecordBatch:
        return as_today(records, empty.schema, state.kept_as.get(name, {})) if layer < kept_layers else records

    return merged(group.layers, part.keys, adapt)


def _both(first: Group, second: Group) -> Group:
    both = Group()
    both.add(first)
    both.add(second)
    return both


def _spans(
    cursors: Mapping[str, Cursor], size: int, most: int
) -> Iterator[tuple[dict[str, Iterable[pa.RecordBatch]], bool]]:
    """Whole buckets, about `size` records a side at a time, and whether each side is one batch of at most `most`."""

    def ahead(rows: int) -> int | None:
        return min((key for each in cursors.values() if (key := each.key_at(rows)) is not None), default=None)

    while (first := ahead(0)) is not None:
        limit, bucket_end = ahead(size), first | END_OF_TIME
        last_key = _LAST_KEY if limit is None else max((limit & ~END_OF_TIME) - 1, bucket_end)
        if limit is None or limit > bucket_end or (beyond := ahead(most)) is None or beyond > bucket_end:
            yield {side: [cursor.take_held(last_key, most)] for side, cursor in cursors.items()}, True
        else:
            yield {side: cursor.take_all(last_key, math.ceil(most / 4)) for side, cursor in cursors.items()}, False


def _answers(
    job: Job, log: Log, grouping: Grouping, spans: Iterable[tuple[Sides, bool]], scratch: str, keeper: Keeper
) -> Iterator[Answers]:
    for sides, fits in spans:
        if grouping.sessionize:
            earliest = settled_time(job, log, coverage(job, log).end) if job.plan.config.keep_state else None
            yield from cut_sessions(grouping.sessionize, sides[OWN], earliest)
        elif grouping.unique:
            yield from find_repeats(grouping.unique.keep == "last", sides[OWN], keeper.keep_keys)
        else:
            yield from _measured(job, grouping, sides, None if fits else scratch, keeper)


def _measured(job: Job, grouping: Grouping, sides: Sides, scratch: str | None, keeper: Keeper) -> Iterator[Answers]:
    """Records that do not fit in memory have a `scratch` folder."""
    answer, measures = partial(_sweep_blocks, scratch) if scratch else _sweep, grouping.measures
    keeping = None if job.plan.scores else keeper

    def held() -> Held:
        store = partial(_stored, scratch) if scratch else lambda records: lambda: records
        return {side: list(map(store, batches)) for side, batches in sides.items()}

    if grouping.refresh and keeper.served_before is not None:
        for served in as_served(records := held(), keeper.served_before, grouping.refresh.delay):
            yield from answer(measures, served, None)
        yield from answer(measures, since_served(records, keeper.served_before), keeping)
    elif job.plan.scores and grouping.sides[OWN].state:
        for their_measures, theirs in apart(held(), measures):
            yield from answer(their_measures, theirs, None)
    else:
        yield from answer(measures, sides, keeping)
    if scratch:
        storage.delete_tree(scratch)


def _sweep(measures: Sequence[Measure], sides: Sides, keeper: Keeper | None) -> Iterator[Answers]:
    of_side, batches = by_side(measures), {side: list(some) for side, some in sides.items()}
    whole = {side: with_terms(records, of_side[side]) for side, (records,) in batches.items()}
    yield sweep(measures, whole)
    if keeper:
        keeper.count_changed(whole)
        for side, some in batches.items():
            keeper.keep(side, some)
        if keeper.writes_current:
            keeper.write_current(whole)


def _sweep_blocks(scratch: str, measures: Sequence[Measure], sides: Sides, keeper: Keeper | None) -> Iterator[Answers]:
    stored = stored_sides(measures, sides, partial(_stored, scratch))
    yield from sweep_blocks(measures, stored)
    if keeper:
        for side, blocks in stored.items():
            keeper.keep(side, blocks.batches())
        if keeper.writes_current:
            keeper.write_current({side: blocks.seen_at(keeper.now) for side, blocks in stored.items()})


def _stored(scratch: str, block: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
    if not len(block):
        return lambda: block
    run = write_run(storage.join(scratch, uuid.uuid4().hex), block)
    return lambda: pa.concat_batches(RunReader(run).blocks())
