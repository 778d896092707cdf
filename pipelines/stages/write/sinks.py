"""Where a unit's finished rows go: straight into shards, or into runs that are dealt to even shards later."""

import contextlib

import pyarrow as pa

from recprep.pipelines.dataset.layouts.shard_writer import ShardWriter
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.features import Schema
from recprep.schemas.manifest import Order, Shard
from recprep.schemas.output import Output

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
