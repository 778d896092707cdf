"""Cutting each key's records into sessions."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from recprep.transforms.keyed.grouped import group
from recprep.transforms.keyed.ranges import Stretches
from recprep.transforms.keyed.records import EARLIEST, POSITION
from recprep.transforms.keyed.sessions import CLOSES, LIST, OPEN, Sessionize
from recprep.transforms.keyed.sweep import Answers, Column


def cut_sessions(rule: Sessionize, batches: Iterable[pa.RecordBatch], earliest: int | None = None) -> Iterator[Answers]:
    """Takes records in order of time, and holds only one batch and each key's open session.

    With the `earliest` time of a row in the next run, a session that such a row could change is left `OPEN`.
    """
    still_open: list[pa.RecordBatch] = []
    for batch, following in pairwise(chain(batches, [None])):
        (rows,) = group(pa.concat_batches([*still_open, batch]))
        places, firsts = np.arange(len(rows)), rows.firsts()
        after_pause = firsts | (np.diff(rows.times, prepend=0) > rule.gap)
        begins = (places - np.maximum.accumulate(places * after_pause)) % rule.max_length == 0
        bounds, number = np.append(np.flatnonzero(begins), len(rows)), np.cumsum(begins) - 1
        starts, ends = bounds[number], bounds[number + 1]
        is_open = np.append(firsts, True)[ends] & (following is not None)
        still_open = [rows.records.take(rows.order[is_open])]
        may_go_on = (rows.times[ends - 1] + EARLIEST + rule.gap >= (earliest or 0)) & (earliest is not None)
        closes = (places == ends - 1) & ~may_go_on
        columns: dict[str, Column] = {CLOSES: pa.array(closes), OPEN: pa.array(may_go_on)}
        lows = np.where(closes, starts, ends)
        columns |= {LIST + name: Stretches(rows[name], lows, ends, as_lists=True) for name in rule.fields}
        telling = ~is_open & (may_go_on | (ends - starts >= rule.min_length))
        yield Answers(rows[POSITION].to_numpy(), columns, telling)


def in_no_session(rule: Sessionize, empty: pa.RecordBatch) -> pa.RecordBatch:
    """The one row of answers for a row that is in no session."""
    lists = {LIST + name: pa.array([[]], pa.large_list_view(empty[name].type)) for name in rule.fields}
    return pa.record_batch({CLOSES: pa.nulls(1, pa.bool_()), OPEN: pa.array([False])} | lists)
