"""Reads rows of shards inside the graph, and fails by name on a shard that is not what the manifest says."""

import functools
import os
import urllib.parse
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from recprep.pipelines import storage
from recprep.pipelines.dataset.layouts.columnar_format import BLOCK_BYTES, RECORD_FOOTER, RECORD_HEADER, row_bytes
from recprep.pipelines.dataset.layouts.damage import WRONG_ROWS, check_shard
from recprep.pipelines.reader.files import checked_paths
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.tf.checks import check_size, check_tail, message
from recprep.pipelines.reader.tf.layouts import GROUP_OFFSET, Layouts
from recprep.pipelines.reader.tf.tables import Dataset, Decoder, Table, count, cut, without_autograph
from recprep.schemas.errors import ConfigError
from recprep.schemas.manifest import Shard
from recprep.transforms.core.maths import Array
from recprep.transforms.core.maths.graph import int64, require

_TABLE_BYTES = 1 << 20  # Every lane holds one.
_BLOCKS = {"example": 0, "columnar": BLOCK_BYTES, "parquet": 2 * BLOCK_BYTES}
_CHECKED_FIRST_BYTES = 16 << 20
_COMPRESSIONS = {"gzip": "GZIP", "snappy": "SNAPPY", "none": ""}


class ShardReader:
    def __init__(self, plan: ReadPlan) -> None:
        self._plan, self.layouts = plan, Layouts(plan)
        self._paths = checked_paths(plan.pieces, plan.options.cache_dir)
        self.table_rows = max(int(_TABLE_BYTES / plan.row_bytes), 1)
        stored = [day.manifest for source in plan.sources for day in source.days]
        self.most_rows = max(self.table_rows, *(_BLOCKS[each.layout] // row_bytes(each.schema) for each in stored))
        """No table has more."""
        ways: dict[tuple[Decoder, str | None, bool], int] = {}
        facts, texts, remote = [], [], dict[str, Shard]()
        # TensorFlow's client holds 64 MiB for each open file and cannot check a tail, so Python reads if it can.
        travels = bool(plan.options.data_service_dispatcher) or _in_cluster()
        for piece, path in zip(plan.pieces, self._paths, strict=True):
            manifest, shard, local = piece.day.manifest, piece.shard, storage.is_local(path)
            native = manifest.layout != "parquet" and (local or (travels and _has_client(path)))
            way = self.layouts.of(piece.day), _COMPRESSIONS[manifest.compression] if native else None, local
            facts.append((ways.setdefault(way, len(ways)), shard.bytes, shard.rows))
            texts.append((path, bytes.fromhex(shard.tail)))
            remote |= {path: shard} if native and not local else {}
        # TensorFlow cannot reach a remote shard's tail, and it costs a request, so the ranks share these.
        own = [path for at, path in enumerate(remote) if at % plan.options.replicas in plan.options.own_replicas]
        storage.each(lambda path: check_shard(path, remote[path]), own)
        if plan.options.data_service_dispatcher and any(compression is None for _, compression, _ in ways):
            raise ConfigError(
                "data_service_dispatcher: the service's workers have only TensorFlow, which reads neither Parquet nor "
                "every URL. Write another layout to a disk or to gs://, or pass data_service_dispatcher=None."
            )
        self._ways, self._facts, self._texts = list(ways), int64(np.array(facts)), tf.constant(texts)

    def read(self, piece: Array, first: Array, stop: Array) -> Dataset:
        """Rows `first` up to `stop` of a piece's shard, as tables."""

        def read(decoder: Decoder, compression: str | None, local: bool) -> Dataset:
            if compression is None:
                return self.layouts.unify(decoder, self._through_python(decoder, piece, first, stop))
            return self.layouts.unify(decoder, self._in_graph(decoder, compression, local, piece, first, stop))

        ways = [functools.partial(read, *way) for way in self._ways]
        tables = tf.switch_case(tf.cast(self._facts[piece, 0], tf.int32), ways) if len(ways) > 1 else ways[0]()
        if not self._plan.schema.groups:
            return tables
        offset = int64(np.array(self._plan.group_offsets))[piece]
        return tables.map(lambda table: table | {GROUP_OFFSET: tf.fill([count(table)], offset)})

    def _in_graph(
        self, decoder: Decoder, compression: str, local: bool, piece: Array, first: Array, stop: Array
    ) -> Any:
        (path, tail), (_, size, rows) = tf.unstack(self._texts[piece]), tf.unstack(self._facts[piece])
        with tf.control_dependencies([check_size(path, size)]):
            # Blocks are large enough to be read straight into place.
            buffer_bytes = None if compression or "example" in decoder.spec else 0
            records = tf.data.TFRecordDataset(tf.identity(path), compression, buffer_bytes)
        # TensorFlow's error does not name the file. It also ends the file, so the count of rows fails in its place.
        records = records.ignore_errors(log_warning=True)
        # `load` has checked the tail. TensorFlow reaches it only by reading through the file, so it looks again only
        # where it reads all from a disk anyway: first, or for a large shard last, from the page cache.
        if local and self._plan.options.is_alone:
            check = tf.data.Dataset.from_tensors("").filter(lambda _: check_tail(path, size, tail))
            early = tf.cast(size <= _CHECKED_FIRST_BYTES, tf.int64)
            records = check.take(early).concatenate(records).concatenate(check.take(1 - early))

        def counted(seen: Array, chunk: Array) -> tuple[Array, tuple[Array, Table]]:
            end = seen + (found := count(table := decoder.table(chunk)))
            fits = tf.where(found > 0, end <= rows, end >= rows)
            with tf.control_dependencies([require(fits, message(path, f"is damaged: {WRONG_ROWS}"))]):
                return tf.identity(end), (seen, table)

        def trimmed(seen: Array, table: Table) -> Dataset:
            """It adds a mark after the last table, so that no more of the shard is read."""
            end = seen + count(table)
            wanted = tf.cond(
                (first <= seen) & (end <= stop), lambda: table, lambda: cut(table, first - seen, stop - seen)
            )
            marks = tf.data.Dataset.range(1 + tf.cast((end >= stop) & (stop < rows), tf.int64))
            return tf.data.Dataset.zip(marks, tf.data.Dataset.from_tensors(wanted).repeat())

        tables = decoder.chunks(records, self.table_rows).scan(int64(0), counted).flat_map(trimmed)
        return tables.take_while(lambda mark, _: mark < 1).map(lambda _, table: table)

    def _through_python(self, decoder: Decoder, piece: Array, first: Array, stop: Array) -> Dataset:
        """For Parquet and for URLs."""
        pieces, paths, columns = self._plan.pieces, self._paths, self._plan.schema.columns

        def chunks(number: int, first: int, stop: int) -> Iterator[tuple[Any, ...]]:
            from recprep.pipelines.dataset.layouts import parquet, records  # Arrow is slow to import.

            (day, shard, *_), path, span = pieces[number], paths[number], (int(first), int(stop))
            if day.manifest.layout != "parquet":
                found = records.read_records(path, shard, day.manifest.layout, day.manifest.compression, *span)
                yield from ((bytes(data), *rest) for data, *rest in found)
                return
            from recprep.pipelines.dataset.layouts.columnar import BatchArrays  # So is Numba.

            for rows in parquet.read_row_groups(path, shard, columns, *span):
                framed = BatchArrays(rows, columns.values()).record(0, len(rows))
                record = framed[RECORD_HEADER:-RECORD_FOOTER].tobytes()
                yield record, [0], [len(record)], 0, len(rows)

        def table(data: Array, starts: Array, sizes: Array, first: Array, stop: Array) -> Table:
            chunk = tf.strings.substr(data, starts, sizes) if "example" in decoder.spec else data
            return cut(decoder.table(chunk), first, stop)

        types, shapes = [tf.string, *[tf.int64] * 4], [[], [None], [None], [], []]
        signature = tuple(map(tf.TensorSpec, shapes, types))
        return tf.data.Dataset.from_generator(chunks, output_signature=signature, args=(piece, first, stop)).map(table)


class MemoryReader:
    """Reads the pieces once, and then gives the same rows from memory."""

    @without_autograph
    def __init__(self, reader: ShardReader, plan: ReadPlan) -> None:
        firsts, sizes = np.array([(piece.first, piece.rows) for piece in plan.pieces]).T
        pieces = tf.data.Dataset.from_tensor_slices((np.arange(len(sizes)), firsts, firsts + sizes))
        self._table = pieces.flat_map(reader.read).rebatch(int(sizes.sum())).get_single_element()
        self._offsets, self._table_rows = int64(np.cumsum(sizes) - sizes - firsts), reader.table_rows

    def read(self, piece: Array, first: Array, stop: Array) -> Dataset:
        first, stop = self._offsets[piece] + first, self._offsets[piece] + stop
        starts = tf.data.Dataset.range(first, stop, self._table_rows)
        return starts.map(lambda at: cut(self._table, at, tf.minimum(at + self._table_rows, stop)))


def _in_cluster() -> bool:
    """Whether this process hands its graphs to others, as it does with parameter servers or a TPU pod."""
    return len({device.name.partition("/device:")[0] for device in tf.config.list_logical_devices()}) > 1


def _has_client(url: str) -> bool:
    scheme = urllib.parse.urlsplit(url).scheme
    # TensorFlow's own client ignores the emulator's address, and would go to the real service.
    emulated = scheme == "gs" and os.environ.get("STORAGE_EMULATOR_HOST")
    return not emulated and scheme in tf.io.gfile.get_registered_schemes()
