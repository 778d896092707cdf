"""What is kept of a side's records for the next run, and what each key's aggregates are now."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.blocks import digest, with_weights
from recprep.transforms.keyed.grouped import group
from recprep.transforms.keyed.measures import KEPT, OWN, Measure
from recprep.transforms.keyed.ranges import POWERS
from recprep.transforms.keyed.records import EARLIEST, HASH, KEY, NOBODY, POSITION, times_of, with_order
from recprep.transforms.keyed.sweep import Answers, sweep


def with_room(records: pa.RecordBatch, measures: Iterable[Measure]) -> pa.RecordBatch:
    """Adds empty columns, in which a kept record holds the terms of older ones that no window ever leaves behind."""
    kinds: dict[str, pa.DataType] = {}
    for each in _unbounded(measures):
        if each.op in ("count", "sum", "mean", "min", "max"):
            kinds[each.counts] = pa.int64()
        if each.op in ("sum", "mean"):
            kinds |= {f"{each.counts}{power}": pa.int64() for power in POWERS}
        elif each.op in ("min", "max"):
            kind = records[each.of].type
            kinds[each.term(each.op)] = kind if pa.types.is_floating(kind) else pa.int64()
    for name, kind in kinds.items():
        records = records.append_column(KEPT + name, pa.nulls(len(records), kind))
    return records


class Ageing:
    """Takes a side's records in order. Rows from `earliest` on get the same answers from what it gives.

    Those that no such row's window can start or end among are dropped, or shrink to a digest if a window has no start.
    """

    def __init__(self, measures: Sequence[Measure], earliest: int) -> None:
        edges = (edge for each in measures for edge in (each.reach.start, each.reach.stop) if edge is not None)
        self._old_before, self._unbounded = earliest - EARLIEST + min([0, *edges]), _unbounded(measures)

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        held: list[pa.RecordBatch] = []
        for records in batches:
            if POSITION in records.schema.names:
                records = records.set_column(records.schema.get_field_index(POSITION), POSITION, _nobody(len(records)))
            old = times_of(records) < self._old_before
            if self._unbounded and old.any():
                held = [self._shrink(pa.concat_batches([*held, records.filter(old)]))]
            if not old.all():
                yield pa.concat_batches([*held, records.filter(~old)])
                held = []
        yield from held

    def _shrink(self, records: pa.RecordBatch) -> pa.RecordBatch:
        short = digest(with_weights(records, self._unbounded), self._unbounded, with_second_time=False)
        names, zeros = short.schema.names, np.zeros(len(short), np.int64)
        terms = (name.removeprefix(KEPT) for name in records.schema.names)
        return pa.record_batch([short[name] if name in names else zeros for name in terms], records.schema)


def current_values(
    measures: Sequence[Measure], sides: Mapping[str, pa.RecordBatch], now: int
) -> tuple[pa.Array, Answers]:
    """Each key of the `sides`, and what a row with it would get at the time `now`. A position is a key's place."""
    events = {f"{side}'s events": sides[side] for side in {each.side for each in measures}}
    keys = pa.concat_batches(
        [each.select([n for n in (KEY, HASH) if n in each.schema.names]) for each in events.values()]
    )
    (grouped,) = group(keys.append_column(ORDER, _nobody(len(keys))))
    keys = keys.take(grouped.order[grouped.firsts()])
    asking = with_order(keys.append_column(POSITION, pa.array(np.arange(len(keys)))), np.full(len(keys), now))
    asked = [replace(each, side=f"{each.side}'s events", reach=replace(each.reach, ties=False)) for each in measures]
    answers = sweep(asked, {OWN: asking} | events)
    return keys[KEY], replace(answers, telling=np.ones_like(answers.telling))  # An empty value replaces a stale one.


def _unbounded(measures: Iterable[Measure]) -> list[Measure]:
    return [each for each in measures if each.reach.start is None]


def _nobody(count: int) -> pa.Array:
    return pa.array(np.full(count, NOBODY))
