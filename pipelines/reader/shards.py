"""Reads pieces of shards inside the graph, and fails by name on a shard that is not what the manifest says."""

import numpy as np
import tensorflow as tf

from recprep.pipelines import storage
from recprep.pipelines.reader.files import REMEDY
from recprep.pipelines.reader.selection import Selection
from recprep.pipelines.reader.tables import Dataset, LayoutDecoder, Table, between, count, cut, int64
from recprep.transforms.lazy import Tensor


class ShardReader:
    def __init__(self, selection: Selection, folder: str, decoder: LayoutDecoder, table_rows: int) -> None:
        shards = [piece.shard for piece in selection.pieces]
        self._prefix = f"{folder}/"
        self._local = storage.is_local(folder)
        self._compression = "GZIP" if selection.manifest.compression == "gzip" else ""
        # Blocks are large enough to be read straight into place.
        self._buffer_bytes = 0 if selection.manifest.layout == "columnar" and not self._compression else None
        self._decoder = decoder
        self._table_rows = table_rows
        self._paths = tf.constant([shard.path for shard in shards], tf.string)
        self._tails = tf.constant([bytes.fromhex(shard.tail) for shard in shards], tf.string)
        self._numbers = int64([(shard.bytes, shard.rows, first) for shard, first, _ in selection.pieces])

    def read(self, piece: Tensor, first: Tensor, stop: Tensor) -> Dataset:
        """Rows `first` up to `stop` of a piece, as tables."""
        path = self._prefix + self._paths[piece]
        size, rows, offset = tf.unstack(self._numbers[piece])
        with tf.control_dependencies([self._check(path, size, self._tails[piece])]):
            records = tf.data.TFRecordDataset(tf.identity(path), self._compression, self._buffer_bytes)
        # TensorFlow's error does not name the file. It also ends the file, so the count below fails in its place.
        chunks = self._decoder.chunks(records.ignore_errors(log_warning=True), self._table_rows)
        damaged = _message(path, "is damaged: it does not hold the manifest's rows")

        def counted(left: Tensor, chunk: Tensor) -> tuple[Tensor, Table]:
            table = self._decoder.table(chunk)
            found = count(table)
            with tf.control_dependencies([_require(tf.where(found > 0, found <= left, left <= 0), damaged)]):
                return left - found, table

        return between(chunks.scan(rows, counted), offset + first, offset + stop, rows)

    def _check(self, path: Tensor, size: Tensor, tail: Tensor) -> tf.Operation:
        # No op gives a file's size, but one byte lies before a footer of `size - 1` only if the size is right.
        before_footer = tf.data.FixedLengthRecordDataset(path, 1, footer_bytes=size - 1, buffer_size=2)
        found = before_footer.take(2).reduce(0, lambda found, _: found + 1)
        sized = _require(tf.equal(found, 1), _message(path, "was cut or replaced: its size is not the manifest's"))
        if not self._local:  # Skipping a header reads through it, which would download the shard twice.
            return sized
        with tf.control_dependencies([sized]):
            length = tf.cast(tf.strings.length(tail), tf.int64)
            last = tf.data.FixedLengthRecordDataset(path, length, header_bytes=size - length).get_single_element()
        return _require(tf.equal(last, tail), _message(path, "was replaced: its last bytes are not the manifest's"))


class MemoryReader:
    """Reads the pieces once, and then gives the same tables from memory."""

    def __init__(self, reader: ShardReader, sizes: np.ndarray, table_rows: int) -> None:
        rows = int64(sizes)
        pieces = tf.data.Dataset.range(len(sizes)).flat_map(lambda piece: reader.read(piece, int64(0), rows[piece]))
        self._table = pieces.rebatch(int(sizes.sum())).get_single_element()
        self._offsets = int64(np.cumsum(sizes) - sizes)
        self._table_rows = table_rows

    def read(self, piece: Tensor, first: Tensor, stop: Tensor) -> Dataset:
        first, stop = self._offsets[piece] + first, self._offsets[piece] + stop
        starts = tf.data.Dataset.range(first, stop, self._table_rows)
        return starts.map(lambda at: cut(self._table, at, tf.minimum(at + self._table_rows, stop)))


def _message(path: Tensor, problem: str) -> Tensor:
    return "The shard " + path + f" {problem}. {REMEDY}"


def _require(condition: Tensor, message: Tensor) -> tf.Operation:
    return tf.raw_ops.Assert(condition=condition, data=[message])  # `tf.Assert` would add a branch to the graph.
