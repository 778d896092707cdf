"""Where a unit's finished rows go: straight into shards, or into runs that are dealt to even shards later."""

import contextlib

import pyarrow as pa

from recprep.pipelines.dataset.layouts.shard_writer import ShardWriter
from recprep.schemas.config import TRAIN
from recprep.schemas.features import Schema
from recprep.schemas.manifest import Order, Shard
from recprep.schemas.output import Output

_MAX_DIRECT_BYTES = 512 << 20


def order_of(output: Output, split: str) -> Order:
    if split != TRAIN:
        return "input"
    return "clustered" if output.cluster_by else "shuffled" if output.shuffle else "input"


def needs_runs(output: Output, split: str) -> bool:
    return order_of(output, split) != "input" or bool(output.num_shards or output.shard_size)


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
