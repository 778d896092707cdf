"""Carries out the shared order in `tf.data`, up to a table for each batch."""

import os

import tensorflow as tf

from recprep.pipelines.reader.lanes import Lanes
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.streams import Streams
from recprep.pipelines.reader.tf.shards import MemoryReader, ShardReader
from recprep.pipelines.reader.tf.tables import Dataset, Table, count, counter, take, threads
from recprep.pipelines.reader.windows import Epoch
from recprep.transforms.core.maths import Array
from recprep.transforms.core.maths.graph import GraphMaths

_ALL = 1 << 40
_RUN_BYTES = 4 << 20


class Rows:
    def __init__(self, xp: GraphMaths, plan: ReadPlan) -> None:
        self._xp, self._plan, self.lanes, reader = xp, plan, Lanes(plan), ShardReader(plan)
        self._streams, self.layouts = Streams(xp, plan, self.lanes), reader.layouts
        self._most_rows, self._rows = reader.most_rows, plan.schedule.share * len(plan.options.own_replicas)
        self._read = MemoryReader(reader, plan).read if plan.options.cache else reader.read

    def batches(self, run: Array, first: Array, stop: Array) -> Dataset:
        """The pass, the number and this process's table, for global batches `first` up to `stop` of a pass."""
        schedule, rows = self._plan.schedule, self._rows
        epochs = tf.data.Dataset.range(*schedule.epochs_of(self._xp, first, stop))
        if schedule.last_batch == "carry":
            tables = epochs.flat_map(lambda number: self._windows(run, number, first, stop)).rebatch(rows)
        else:
            tables = epochs.flat_map(lambda number: self._windows(run, number, first, stop).rebatch(rows))
        return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(run).repeat(), counter(first), tables)

    def _windows(self, run: Array, number: Array, first: Array, stop: Array) -> Dataset:
        epoch, streams = Epoch(self._xp, self._plan, self.lanes, run, number, first, stop), self.lanes.streams
        sizes = epoch.given[1:] - epoch.given[:-1]

        def parts(stream: Array) -> Dataset:
            def spans(*visit: Array) -> Dataset:
                return tf.data.Dataset.from_tensor_slices(self._streams.spans(epoch, stream, *visit))

            visits = tf.data.Dataset.from_tensor_slices(self._streams.visits(epoch, stream))
            tables = _in_sizes(visits.flat_map(spans).flat_map(self._read), sizes[:, stream])
            return tables.map(self._whole) if streams > 1 else tables

        if streams > 1:
            setting = self._plan.options.interleave_num_parallel_calls
            calls = threads(setting and min(setting, streams), min(os.cpu_count() or 1, streams))
            tables = _in_sizes(
                tf.data.Dataset.range(streams).interleave(parts, streams, **calls), tf.reduce_sum(sizes, 1)
            )
        else:
            tables = parts(tf.constant(0, tf.int64)).prefetch(1)
        # The tables come first, so that their end is reached, and with it the checks at the end of a shard.
        indexes = tf.data.Dataset.range(self._xp.size(epoch.bounds) - 1).map(epoch.index).prefetch(1)
        return tf.data.Dataset.zip(tables, indexes).prefetch(1).flat_map(self._in_order).prefetch(2)

    def _in_order(self, window: Table, index: Array) -> Dataset:
        """In runs of whole batches that are long enough to repay an op for each column, and still fit the cache."""
        size = max(int(_RUN_BYTES / self._plan.row_bytes) // self._rows, 1) * self._rows
        starts = tf.data.Dataset.range(0, self._xp.size(index), size)
        runs = starts.map(lambda at: self.layouts.before_batching(take(window, index[at : at + size])))
        return runs.map(_copied) if self._plan.schedule.last_batch == "carry" else runs  # Only then are runs joined.

    def _whole(self, table: Table) -> Table:
        """Unless `rebatch` has joined several tables it gives views."""
        return tf.cond(count(table) > self._most_rows, lambda: table, lambda: _copied(table))


def _copied(table: Table) -> Table:
    """Views need copying before they are joined, for the reason in `cut`."""
    return {key: tf.raw_ops.DeepCopy(x=column) for key, column in table.items()}


def _in_sizes(tables: Dataset, sizes: Array) -> Dataset:
    return tables.rebatch(tf.concat([sizes, [_ALL]], 0))  # Without a last size it would start again with the first.
