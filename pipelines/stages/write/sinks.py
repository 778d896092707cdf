"""Where a unit's finished rows go: straight into shards, or into runs that are dealt to even shards later."""

import contextlib
from collections.abc import Collection

import pyarrow as pa

from recprep.pipelines.dataset.layouts.shard_writer import ShardWriter
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.runs import RunWriter
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.features import Schema
from recprep.schemas.manifest import Order, Shard
from recprep.schemas.output import Output
from recprep.transforms.core import arrow
from recprep.transforms.plan import Plan

_MAX_DIRECT_BYTES = 512 << 20


def order_of(config: Config, split: str) -> Order:
    output = config.output
    if config.groups:
        return "shuffled" if config.groups.size else "clustered"
    if split != TRAIN:
        return "input"
    return "clustered" if output.cluster_by else "shuffled" if output.shuffle else "input"


def needs_runs(config: Config, split: str) -> bool:
    return order_of(config, split) != "input" or bool(config.output.num_shards or config.output.shard_size)


class ShardSink(contextlib.ExitStack):
    """Its shards are not durable yet, so its task's result must be a `WroteShards`."""

    def __init__(self, stem: str, schema: Schema, output: Output) -> None:
        super().__init__()
        self._stem, self._schema, self._output = stem, schema, output
        self._writer: ShardWriter | None = None
        self._shards: list[Shard] = []

    def add(self, rows: pa.RecordBatch) -> None:
        if self._writer is None:
            path = f"{self._stem}-{len(self._shards):05}"
            self._writer = self.enter_context(ShardWriter(path, self._schema, self._output, durable=False))
        self._writer.write(rows)
        if self._writer.raw_bytes >= _MAX_DIRECT_BYTES:
            self.finish()

    def finish(self) -> list[Shard]:
        if self._writer is not None:
            self._shards.append(self._writer.finish())
            self._writer = None
        return self._shards


def narrow_types(plan: Plan) -> dict[str, pa.DataType]:
    """For the ids of a fitted plan, the narrowest type that their cardinality allows."""
    if plan.config.preprocess.preprocessing_fn:  # Nothing holds a user's function to the cardinalities that it states.
        return {}
    return {
        name: pa.int16() if each.cardinality <= 2**15 else pa.int32()
        for name, each in plan.schema.features.items()
        if each.dtype == "int64" and each.cardinality and each.cardinality <= 2**31
    }


class RunSink:
    """Ids cross the shuffle in their `narrow_types`, and are then `widened` again."""

    def __init__(self, stem: str, plan: Plan) -> None:
        self._writer, self._saved_bytes = RunWriter(stem), 0
        self._types = narrow_types(plan)

    def add(self, rows: pa.RecordBatch) -> None:
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        for name, kind in self._types.items():
            self._saved_bytes += (8 - kind.byte_width) * len(arrow.flat_values(columns[name])[0])
            columns[name] = _with_values_as(columns[name], kind)
        self._writer.add(pa.record_batch(columns) if self._types else rows)

    def finish(self) -> Group:
        """Its size is that of the rows as they were given, by which the shards are counted."""
        group = Group.of(self._writer.finish())
        group.bytes += self._saved_bytes
        return group


def widened(rows: pa.RecordBatch, narrow: Collection[str]) -> pa.RecordBatch:
    if not narrow:
        return rows
    columns = zip(rows.schema.names, rows.columns, strict=True)
    wide = {name: _with_values_as(each, pa.int64()) if name in narrow else each for name, each in columns}
    return pa.record_batch(wide)


def _with_values_as(column: pa.Array, kind: pa.DataType) -> pa.Array:
    values, splits = arrow.flat_values(column)
    return arrow.from_values(values.cast(kind), arrow.length_of(column), splits)
