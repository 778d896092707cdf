"""What depends on the run that a record came with: the answers under `refresh` and for scoring, and late labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recprep.transforms.keyed.measures import OWN, Measure
from recprep.transforms.keyed.records import (
    ARRIVAL,
    CAME_LATE,
    EARLIEST,
    KEPT_FOR_NOW,
    POSITION,
    READ_TODAY,
    hashes_of,
    times_of,
)
from recprep.transforms.keyed.sweep import sweep

Held = Mapping[str, Sequence[Callable[[], pa.RecordBatch]]]
"""By side, the way to get each of its batches."""
Pick = Callable[[pa.RecordBatch], np.ndarray]

_PAST = "past"


def as_served(held: Held, served: int, delay: int) -> Iterator[dict[str, Iterator[pa.RecordBatch]]]:
    """The rows whose cutoff is not after that which the run before `served`, with just the events that it held.

    During a `delay` it was the run before that one which served, and it lacked the events that came late since.
    """

    def was_held(events: pa.RecordBatch) -> np.ndarray:
        return _arrivals(events) <= KEPT_FOR_NOW

    def was_punctual(events: pa.RecordBatch) -> np.ndarray:
        return was_held(events) & (events[ARRIVAL].to_numpy() < CAME_LATE)

    if delay:
        yield _picked(held, lambda rows: _times(rows) < served, was_punctual)
        yield _picked(held, lambda rows: _times(rows) == served, was_held)
    else:
        yield _picked(held, lambda rows: _times(rows) <= served, was_held)


def since_served(held: Held, served: int) -> dict[str, Iterator[pa.RecordBatch]]:
    """The later rows, with all the events as they are now."""
    return _picked(held, lambda rows: _times(rows) > served, lambda events: _arrivals(events) != KEPT_FOR_NOW)


def apart(
    held: Held, measures: Sequence[Measure]
) -> Iterator[tuple[list[Measure], dict[str, Iterator[pa.RecordBatch]]]]:
    """Two sweeps in place of one: the earlier rows among themselves, and today's with those alone as their past."""

    def is_past(records: pa.RecordBatch) -> np.ndarray:
        return _arrivals(records) != READ_TODAY

    def everything(records: pa.RecordBatch) -> np.ndarray:
        return np.ones(len(records), bool)

    def of_the_past(measure: Measure) -> Measure:
        """With `ties`, all the kept rows at a row's instant came before it."""
        reach = replace(measure.reach, stop=1, ties=False) if measure.reach.ties else measure.reach
        return replace(measure, side=_PAST, reach=reach) if measure.side == OWN else measure

    yield list(measures), _picked(held, is_past, everything)
    today = _picked(held, lambda rows: ~is_past(rows), everything)
    yield list(map(of_the_past, measures)), today | {_PAST: _picked(held, is_past, everything)[OWN]}


def changed_labels(label: Measure, sides: Mapping[str, pa.RecordBatch], written_until: int) -> int:
    """How many rows that earlier runs have written would have another `label` with today's events."""
    rows, events = sides[OWN], sides[label.side]
    is_new = _arrivals(events) == READ_TODAY
    is_late = is_new & (_times(events) < written_until + (label.reach.stop or 0))
    if not is_late.any():
        return 0
    keys = hashes_of(events)[is_late]
    rows, has_key = rows.filter(np.isin(hashes_of(rows), keys)), np.isin(hashes_of(events), keys)
    is_written = (_arrivals(rows) != READ_TODAY) & (_times(rows) <= written_until)
    rows = rows.set_column(rows.schema.get_field_index(POSITION), POSITION, pa.array(np.arange(len(rows))))
    values = np.zeros((2, len(rows)))
    for found, counted in zip(values, (has_key, has_key & ~is_new), strict=True):
        answers = sweep([label], {OWN: rows, label.side: events.filter(counted)})
        found[answers.positions] = answers.columns[label.name].to_numpy()
    return int(np.count_nonzero(is_written & (values[0] != values[1])))


def _picked(held: Held, rows: Pick, events: Pick) -> dict[str, Iterator[pa.RecordBatch]]:
    def batches(side: str) -> Iterator[pa.RecordBatch]:
        """At least one, which is empty only if it is the only one."""
        pick, given = rows if side == OWN else events, False
        for load in held[side]:
            records = load()
            if len(records := records.filter(pick(records))):
                given = True
                yield records
        if not given:
            yield records

    return {side: batches(side) for side in held}


def _times(records: pa.RecordBatch) -> np.ndarray:
    return times_of(records) + EARLIEST


def _arrivals(records: pa.RecordBatch) -> np.ndarray:
    return records[ARRIVAL].to_numpy() % CAME_LATE
