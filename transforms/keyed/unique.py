"""Finding the repeats among each key's records."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.transforms.keyed.grouped import group
from recprep.transforms.keyed.records import NOBODY, POSITION
from recprep.transforms.keyed.sweep import Answers
from recprep.transforms.rows.events import DUPLICATE, PLACE_IN_LINE


def find_repeats(
    keep_last: bool, batches: Iterable[pa.RecordBatch], remember: Callable[[pa.RecordBatch], None]
) -> Iterator[Answers]:
    """Takes records in order of time, and holds only one batch and each key's best record so far.

    The records that stay go to `remember`. One from an earlier run always stays, since its row has been written.
    """
    held: list[pa.RecordBatch] = []
    for batch in batches:
        records = pa.concat_batches([*held, batch])
        if len(records):
            stays = _best(records, keep_last)
            repeats = records[POSITION].to_numpy()[~stays]
            all_true = np.ones(len(repeats), bool)
            yield Answers(repeats, {DUPLICATE: pa.array(all_true)}, repeats != NOBODY)
            held = [records.filter(stays)]
    for records in held:
        remember(records)


def _best(records: pa.RecordBatch, keep_last: bool) -> np.ndarray:
    """True for one record of each key. A record that lacks the field to order by comes after all that have it."""
    (grouped,) = group(records)
    ranks = np.arange(len(records))[:: -1 if keep_last else 1].copy()
    if PLACE_IN_LINE in records.schema.names:
        line = pa.record_batch({"place": records[PLACE_IN_LINE], "tie": ranks})
        order = pc.sort_indices(line, [("place", "descending" if keep_last else "ascending"), ("tie", "ascending")])
        ranks[order.to_numpy()] = np.arange(len(records))
    ranks[records[POSITION].to_numpy() == NOBODY] -= len(records)
    ranks, firsts = ranks[grouped.order], grouped.firsts()
    best = np.minimum.reduceat(ranks, np.flatnonzero(firsts))[np.cumsum(firsts) - 1]
    stays = np.zeros(len(records), bool)
    stays[grouped.order] = ranks == best
    return stays
