"""An epoch as windows of a few batches: how many rows each stream gives to one, and where they go."""

from recprep.pipelines.reader.lanes import Lanes
from recprep.pipelines.reader.maths import clip, hashed, scaled
from recprep.pipelines.reader.plan import ReadPlan
from recprep.transforms.core.maths import Array, Maths

# A sort key holds a lane, random bits, and a row's place in its window.
_RANDOM, _PLACE = 1 << 24, 1 << 29


class Epoch:
    """The part of epoch `number` that lies in global batches `first` up to `stop` of pass `run` over the dataset.

    A reader lays the rows that each stream gives to a window end to end, and takes those that `index` names.
    """

    def __init__(
        self, xp: Maths, plan: ReadPlan, lanes: Lanes, run: Array, number: Array, first: Array, stop: Array
    ) -> None:
        self._xp, self._plan, self._lanes = xp, plan, lanes
        schedule, size = plan.schedule, plan.schedule.batch_size
        self.seed = plan.options.key("order") + (run * (schedule.epochs or 1) + number) * int(plan.shuffles)
        # From here on, batches are counted from the epoch's first, of which `carry` leaves `_offset` columns to others.
        base, self._offset = number * schedule.stride // size, number * schedule.stride % size
        self._first = xp.maximum(first - base, 0)
        self._stop = xp.minimum(stop - base, (self._offset + schedule.stride + size - 1) // size)
        self._filled = schedule.epoch_rows // size  # The batch that may need filler.
        if schedule.last_batch == "carry":
            self._filled = xp.where(number + 1 == (schedule.epochs or 0), schedule.steps - 1 - base, 0 * base - 1)

        def window(batch: Array) -> Array:
            return xp.minimum(((batch + 1) * lanes.windows - 1) // lanes.full_batches, lanes.windows - 1)

        windows, end = xp.arange(window(self._first), window(self._stop - 1) + 2), 0 * base + lanes.full_batches + 2
        self.bounds = xp.where(windows < lanes.windows, windows * lanes.full_batches // lanes.windows, end)
        """The first batch of each window that is wanted, and then the end of the last."""
        starts, own = self._rows_before(end, xp.asarray(lanes.columns)), slice(lanes.own.start, lanes.own.stop)
        self.lane_starts = self._by_source(starts)
        """`[lanes + 1, sources]`: the rows that a source gives to the lanes before each."""
        before = self._rows_before(self.bounds[:, None], xp.asarray(lanes.columns[own.start : own.stop + 1]))
        marks = self._by_source(starts[own] + before[:, 1:] - before[:, :-1]) - self.lane_starts[own]
        self.given = xp.reshape(marks, [-1, lanes.streams])
        """`[windows + 1, streams]`: the rows that a stream has given before each of `bounds`."""

    def _rows_before(self, batches: Array, columns: Array) -> Array:
        """The epoch's rows that lie above a batch and left of a column."""
        xp, schedule, size = self._xp, self._plan.schedule, self._plan.schedule.batch_size
        places = clip(xp, batches * size, self._offset, self._offset + schedule.epoch_rows)
        if schedule.last_batch in ("short", "drop"):  # The leftover rows are spread over all columns.
            return places // size * columns + (places % size * columns + size - 1) // size
        return places // size * columns + xp.minimum(places % size, columns) - xp.minimum(self._offset, columns)

    def _by_source(self, rows: Array) -> Array:
        """How many of so many rows each source gives, along a new axis. None ever falls as `rows` grows."""
        given, counts = [], self._plan.counts
        for source, count in enumerate(counts[:-1]):
            given.append(scaled(rows, count, sum(counts[source:])))
            rows = rows - given[-1]
        return self._xp.stack([*given, rows], -1)

    def index(self, window: Array) -> Array:
        """This process's rows of a window, filler included, in the order of its batches."""
        xp, lanes, low, high = self._xp, self._lanes, self.bounds[window], self.bounds[window + 1]
        batches = xp.arange(xp.maximum(low, self._first), xp.minimum(high, self._stop) + 1)
        before = self._rows_before(xp.concatenate([xp.stack([low, high]), batches])[:, None], xp.asarray(lanes.cuts))
        whole, above, within = before[1:2] - before[:1], before[2:-1] - before[:1], before[3:] - before[2:-1]
        start, stop, lane_start, lane_stop, filler = map(xp.asarray, lanes.stretches)
        of_lanes_before = xp.take(whole - whole[:, :1] - above - within, lane_start, 1)
        starts = of_lanes_before + xp.take(above, lane_stop, 1) + xp.take(within, start, 1)
        lengths = xp.take(within, stop, 1) - xp.take(within, start, 1)
        lengths += filler * xp.astype(batches[:-1, None] == self._filled, "int64")
        rows = xp.ranges(xp.reshape(starts, [-1]), xp.reshape(lengths, [-1]))
        if lanes.stretches.filler.any():  # Filler repeats real rows, so that every value in it is valid.
            rows %= whole[0, -1] - whole[0, 0]
        return xp.take(self._permutation(window), rows) if lanes.permutes or len(self._plan.counts) > 1 else rows

    def _permutation(self, window: Array) -> Array:
        """Permutes each lane's rows, whichever other lanes are there. Without a shuffle it only interleaves sources."""
        xp, lanes, sources = self._xp, self._lanes, len(self._plan.counts)
        sizes, streams = self.given[window + 1] - self.given[window], xp.arange(lanes.streams)
        seeds = hashed(xp, self.seed, self.bounds[window], streams + lanes.own.start * sources)
        random = xp.right_shift(hashed(xp, xp.ranges(seeds, sizes)), 8)
        if not lanes.permutes:
            random = (xp.ranges(0 * sizes, sizes) * _RANDOM + random) // xp.repeat(sizes, sizes)
        places = xp.ranges(streams // sources * (_RANDOM * _PLACE) + xp.cumsum(sizes) - sizes, sizes)
        return xp.sort(places + random * _PLACE) & (_PLACE - 1)
