"""From a plan to the dataset that a trainer iterates."""

from typing import Any

import tensorflow as tf

from recprep.pipelines.reader.negatives.sampler import Sampler
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.schedule import LOOK_BATCHES
from recprep.pipelines.reader.tf.columnar import item_features
from recprep.pipelines.reader.tf.rows import Rows
from recprep.pipelines.reader.tf.tables import (
    Dataset,
    Table,
    count,
    counter,
    threads,
    untuned,
    with_rows,
    without_autograph,
)
from recprep.pipelines.reader.tf.zeros import zeros
from recprep.transforms.core.maths import Array
from recprep.transforms.core.maths.graph import GraphMaths, int64

_SEEKS_PER_SERVICE_TASK = 4


@without_autograph
def batches(plan: ReadPlan) -> Dataset:
    options, schedule = plan.options, plan.schedule
    if not schedule.steps:
        return finish(zeros(plan.schema, options, plan.negatives).take(0), options, 0)
    xp, steps = GraphMaths(portable=bool(options.data_service_dispatcher)), schedule.steps - options.start
    with tf.init_scope(), tf.device("/CPU:0"):
        rows, passes = Rows(xp, plan), _Passes() if options.is_alone and not options.data_service_dispatcher else None
        sampler = Sampler(xp, plan.negatives, options, item_features) if plan.negatives else None
    spans = _service_tasks(plan, rows) if options.data_service_dispatcher else _spans(plan, passes)
    dataset = _decoded(xp, plan, rows, sampler, spans.flat_map(rows.batches))
    length = tf.data.INFINITE_CARDINALITY if options.epochs is None else steps * len(options.own_replicas)
    dataset = finish(dataset, options, length, passes if steps else None)
    nothing_to_tune = rows.layouts.is_trivial and not (sampler or options.map_fn or options.data_service_dispatcher)
    return untuned(dataset) if nothing_to_tune else dataset


class _Passes:
    """Counts the passes over a dataset, inside the graph. A variable would be mirrored under a strategy's scope."""

    def __init__(self) -> None:
        self._table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0, checkpoint=False)

    def made(self) -> Array:
        return tf.reshape(self._table.lookup(int64(0)), [])

    def counting(self, dataset: Dataset, length: int) -> Dataset:
        """A mere look does not count, since `tf.distribute` may be dealing this dataset to workers, unknown to it."""

        def note(number: Array) -> Array:
            with tf.control_dependencies([self._table.insert(int64(0), self.made() + 1)]):
                return tf.identity(number)

        before = min(length, LOOK_BATCHES) - 1 if length > 0 else LOOK_BATCHES - 1
        marks = tf.data.Dataset.range(before).concatenate(tf.data.Dataset.range(1).map(note))
        return tf.data.Dataset.zip(dataset, marks.concatenate(counter(0))).map(lambda batch, _: batch)


def finish(dataset: Dataset, options: Options, length: int, passes: _Passes | None = None) -> Dataset:
    if options.map_fn:
        dataset = dataset.map(options.map_fn, **threads(options.map_num_parallel_calls))
    if options.data_service_dispatcher and length:
        compression = "AUTO" if (options.dataset_service_compression or "").upper() == "AUTO" else None
        policy = tf.data.experimental.service.ShardingPolicy.DYNAMIC
        service = options.data_service_dispatcher
        dataset = dataset.apply(tf.data.experimental.service.distribute(policy, service, compression=compression))
    settings = tf.data.Options()
    # Left alone, tf.distribute would shard by rewriting the file readers. Every worker sees the same order, so it
    # may take its part of each batch, unless that is already done.
    policies = tf.data.experimental.AutoShardPolicy
    settings.experimental_distribute.auto_shard_policy = policies.DATA if options.replicas == 1 else policies.OFF
    settings.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    settings.experimental_optimization.inject_prefetch = False  # It would make a look at a short dataset a pass.
    dataset = passes.counting(dataset.prefetch(4), length) if passes else dataset.prefetch(4)
    return dataset.apply(tf.data.experimental.assert_cardinality(length)).with_options(settings)


def _spans(plan: ReadPlan, passes: _Passes | None) -> Dataset:
    """Each pass has as many batches as the first, and goes on where the last one ended."""
    start, steps = plan.options.start, plan.schedule.steps

    def spans(_: Array) -> Dataset:
        made = passes.made() if passes else int64(0)
        if plan.options.epochs is None:
            return tf.data.Dataset.from_tensors((made, int64(start), int64(steps)))
        run, first = (start + made * (steps - start)) // steps, (start + made * (steps - start)) % steps
        stops = [tf.minimum(first + steps - start, steps), first - start]
        return tf.data.Dataset.from_tensor_slices(tuple(map(tf.stack, ([run, run + 1], [first, 0 * first], stops))))

    return tf.data.Dataset.range(1).flat_map(spans)


def _service_tasks(plan: ReadPlan, rows: Rows) -> Dataset:
    """The same batches, in runs that the dispatcher deals to its workers: long enough to repay the seek to each."""
    schedule, seek_rows = plan.schedule, max(piece.rows for piece in plan.pieces) * len(rows.lanes.columns)
    size = max(min(_SEEKS_PER_SERVICE_TASK * seek_rows, schedule.stride // 2) // schedule.batch_size, 1)
    firsts = tf.data.Dataset.range(0, schedule.steps, size)
    return firsts.map(lambda first: (int64(0), first, tf.minimum(first + size, schedule.steps)))


def _decoded(xp: GraphMaths, plan: ReadPlan, rows: Rows, sampler: Sampler | None, numbered: Dataset) -> Dataset:
    own, schedule = plan.options.own_replicas, plan.schedule

    def decode(run: Array, number: Array, table: Table, replica: Array = own.start) -> Any:
        size = count(table) // len(own) if schedule.shrinks else schedule.share
        if len(own) > 1:
            table = {key: column[(replica - own.start) * size :][:size] for key, column in table.items()}
        static = None if schedule.shrinks else size
        columns = {name: with_rows(column, static) for name, column in rows.layouts.decode(table).items()}
        features, *targets = plan.batch(xp, columns, number, int64(replica), size)
        return sampler.add(features, columns, schedule.count(run, number), replica) if sampler else features, *targets

    if len(own) > 1:
        replicas = tf.data.Dataset.range(own.start, own.stop)
        numbered = numbered.flat_map(lambda *batch: replicas.map(lambda replica: (*batch, replica)))
    inline = rows.layouts.is_trivial and not sampler
    return numbered.map(decode, **threads(0 if inline else plan.options.map_num_parallel_calls))
