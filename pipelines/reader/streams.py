"""Which rows of which shards a stream reads.

An epoch takes whole passes over a source, and then part of one. A pass lays the source's pieces end to end in a
random order, and cuts them into a stretch for each lane.
"""

from typing import Any, NamedTuple

import numpy as np

from recprep.pipelines.reader.lanes import Lanes
from recprep.pipelines.reader.maths import clip, hashed, scaled
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.windows import Epoch
from recprep.transforms.core.maths import Array, Maths

_PIECES = 1 << 30

Ranges = tuple[Array, Array, Array]
"""Some numbered things, and the first and the stop of a range within each."""


class _Share(NamedTuple):
    """What an epoch takes from a stream's source. Each array has the rows before each lane, and then their total."""

    lane: Array
    source: Array
    whole_passes: Array
    from_whole_passes: Array
    from_last_pass: Array
    in_last_pass: Array

    def in_whole_pass(self, xp: Maths, lanes: Any, number: Array) -> Array:
        """Over all the whole passes, these add up to `from_whole_passes`."""
        return (self.from_whole_passes[lanes] + number) // xp.maximum(self.whole_passes, 1)


class Streams:
    def __init__(self, xp: Maths, plan: ReadPlan, lanes: Lanes) -> None:
        self._xp, self._shuffles, self._first_lane, self._sources = xp, plan.shuffles, lanes.own.start, len(plan.counts)
        self._firsts, self._sizes = map(xp.asarray, np.array([(piece.first, piece.rows) for piece in plan.pieces]).T)
        self._rows, self._counts = map(xp.asarray, np.array([[each.rows for each in plan.sources], plan.counts]))
        self._first_pieces = xp.asarray(np.cumsum([0, *(len(source.pieces) for source in plan.sources)]))

    def visits(self, epoch: Epoch, stream: Array) -> Ranges:
        """The passes that give a stream its rows for the epoch's windows, with the range of its stretch in each."""
        xp, share = self._xp, self._share(epoch, stream)
        lane, passes = share.lane, xp.arange(share.whole_passes)
        sizes = share.in_whole_pass(xp, lane + 1, passes) - share.in_whole_pass(xp, lane, passes)
        # The part starts anywhere in the stretch and wraps around, or the ends of shards would never be seen.
        wanted, room = (each[lane + 1] - each[lane] for each in (share.from_last_pass, share.in_last_pass))
        start = hashed(xp, epoch.seed, share.source, lane) % xp.maximum(room, 1) * int(self._shuffles)
        unwrapped = xp.minimum(wanted, room - start)
        passes = xp.concatenate([passes, xp.stack([share.whole_passes] * 2)])
        firsts = xp.concatenate([0 * sizes, xp.stack([start, 0 * start])])
        sizes = xp.concatenate([sizes, xp.stack([unwrapped, wanted - unwrapped])])
        return _between(xp, passes, firsts, sizes, epoch.given[0, stream], epoch.given[-1, stream])

    def spans(self, epoch: Epoch, stream: Array, number: Array, first: Array, stop: Array) -> Ranges:
        """For one of `visits`: the pieces, by their number in the plan, and the rows of their shards."""
        xp, share = self._xp, self._share(epoch, stream)
        cuts = xp.where(number < share.whole_passes, share.in_whole_pass(xp, ..., number), share.in_last_pass)
        pieces = xp.arange(self._first_pieces[share.source], self._first_pieces[share.source + 1])
        if self._shuffles:
            pieces = xp.sort(hashed(xp, hashed(xp, epoch.seed, number), pieces) * _PIECES + pieces) % _PIECES
        sizes = xp.take(self._sizes, pieces)
        starts = xp.cumsum(sizes) - sizes
        low, high = (clip(xp, cuts[lane] - starts, 0, sizes) for lane in (share.lane, share.lane + 1))
        # A shard is read from its start. So where lanes share one, it is rotated until its middle part, which is the
        # largest, lies last. And a lane reads last what it must skip to.
        middle_end = xp.minimum(xp.take(cuts, xp.searchsorted(cuts, starts + sizes // 2, "right")) - starts, sizes)
        firsts = (low - middle_end) % sizes
        order = xp.concatenate([xp.flatnonzero((low < high) & late) for late in (firsts < 1, firsts > 0)])
        firsts += xp.take(self._firsts, pieces)
        pieces, firsts, sizes = (xp.take(each, order) for each in (pieces, firsts, high - low))
        return _between(xp, pieces, firsts, sizes, first, stop)

    def _share(self, epoch: Epoch, stream: Array) -> _Share:
        lane, source = stream // self._sources + self._first_lane, stream % self._sources
        rows, count, given = self._rows[source], self._counts[source], epoch.lane_starts[:, source]
        part, spare = scaled(given, count % rows, count), scaled(given, rows - count % rows, count)
        return _Share(lane, source, count // rows, given - part, part, part + spare)


def _between(xp: Maths, things: Array, firsts: Array, sizes: Array, first: Array, stop: Array) -> Ranges:
    """Of ranges that are laid end to end, what lies between `first` and `stop`."""
    starts = xp.cumsum(sizes) - sizes
    low, high = xp.maximum(first - starts, 0), xp.minimum(stop - starts, sizes)
    kept = xp.flatnonzero(low < high)
    return xp.take(things, kept), xp.take(firsts + low, kept), xp.take(firsts + high, kept)
