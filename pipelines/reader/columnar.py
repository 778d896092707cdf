"""Decodes the `columnar` layout, with a few ops for each group of like columns rather than for each column.

A table has one `[rows, columns, length]` tensor a group. A ragged column is one string of packed values a row, with
a second string of the values' lengths if they are bytes.
"""

import functools
from collections import defaultdict

import tensorflow as tf

from recprep.pipelines.layouts.columnar_format import INTEGER_WIDTHS, roles
from recprep.pipelines.reader.outputs import tf_dtype
from recprep.pipelines.reader.tables import Dataset, Table, unpack_rows
from recprep.schemas.features import Feature, Schema
from recprep.transforms.lazy import Tensor

# Grouping costs two transposes, which is more than the ops that it saves for a long column.
_MAX_GROUPED_LENGTH = 16


class ColumnarDecoder:
    def __init__(self, stored: Schema, columns: dict[str, Feature]) -> None:
        arrays = [(name, role) for name, feature in stored.columns.items() for role in roles(feature)]
        self._index = {array: index for index, array in enumerate(arrays)}
        self._columns = columns
        groups = defaultdict(list)
        for name, feature in sorted(columns.items()):
            alone = feature.ragged or feature.length > _MAX_GROUPED_LENGTH
            groups[name if alone else (feature.dtype, feature.length, feature.scalar)].append(name)
        self._groups = {f"group{number}": names for number, names in enumerate(groups.values())}
        self.spec = {key: _group_spec(columns[names[0]], len(names)) for key, names in self._groups.items()}

    def tables(self, records: Dataset, rows: int) -> Dataset:
        return records.map(self._table)

    def decode(self, table: Table) -> dict[str, Tensor]:
        columns = {}
        for key, names in self._groups.items():
            feature = self._columns[names[0]]
            if feature.ragged:
                columns[names[0]] = _unpack(table[key], feature)
            else:
                by_column = tf.reshape(tf.transpose(table[key], [1, 0, 2]), [len(names), -1, *feature.shape[1:]])
                columns.update(zip(names, tf.unstack(by_column), strict=True))
        return columns

    def _table(self, record: Tensor) -> Table:
        block = _Block(record, len(self._index))
        table = {}
        for key, names in self._groups.items():
            feature = self._columns[names[0]]
            arrays = {role: [self._index[name, role] for name in names] for role in roles(feature)}
            rows = block.ragged(feature, **arrays) if feature.ragged else block.fixed(feature, **arrays)
            table[key] = tf.reshape(rows, [-1, *self.spec[key].shape[1:]])
        return table


class _Block:
    """One record. Its methods take the numbers of arrays, one for each column of a group."""

    def __init__(self, record: Tensor, arrays: int) -> None:
        header_bytes = 4 * (1 + 2 * arrays)
        header = tf.io.decode_raw(tf.strings.substr(record, 0, header_bytes), tf.int32)
        self._record, self._rows = record, header[0]
        self._sizes, self._widths = header[1 : 1 + arrays], header[1 + arrays :]
        self._offsets = header_bytes + tf.cumsum(self._sizes, exclusive=True)

    def fixed(self, feature: Feature, values: list[int], value_lengths: list[int] | None = None) -> Tensor:
        items = self._rows * feature.length

        def by_row(columns: Tensor) -> Tensor:
            return tf.transpose(tf.reshape(columns, [len(values), self._rows, feature.length]), [1, 0, 2])

        if value_lengths is None:
            integers = feature.dtype == "int64"
            return by_row(self._integers(values, items) if integers else self._numbers(values, tf_dtype(feature)))
        lengths = tf.cast(self._integers(value_lengths, items), tf.int32)
        starts = tf.gather(self._offsets, values)[:, None] + tf.cumsum(lengths, axis=1, exclusive=True)
        return tf.strings.substr(self._record, tf.reshape(by_row(starts), [-1]), tf.reshape(by_row(lengths), [-1]))

    def ragged(
        self, feature: Feature, row_lengths: list[int], values: list[int], value_lengths: list[int] | None = None
    ) -> Tensor:
        lengths = self._integers(row_lengths, self._rows)[0]
        splits = _bounds(lengths)
        if feature.dtype == "int64":
            return _pack(self._integers(values, tf.cast(splits[-1], tf.int32))[0], splits)
        offset = tf.cast(self._offsets[values[0]], tf.int64)
        if value_lengths is None:
            return _strings(self._record, offset + splits * tf_dtype(feature).size)
        sizes = self._integers(value_lengths, tf.cast(splits[-1], tf.int32))[0]
        return tf.stack([_strings(self._record, offset + tf.gather(_bounds(sizes), splits)), _pack(sizes, splits)], 1)

    def _numbers(self, arrays: Tensor, dtype: tf.DType) -> Tensor:
        stored = tf.strings.substr(self._record, tf.gather(self._offsets, arrays), tf.gather(self._sizes, arrays))
        return tf.io.decode_raw(stored, dtype)

    def _integers(self, arrays: list[int], items: Tensor) -> Tensor:
        """`[arrays, items]` in int64, from whatever width each array has in this block."""

        def widened(some: Tensor, width: int) -> Tensor:
            numbers = tf.cast(self._numbers(some, tf.as_dtype(f"int{8 * width}")), tf.int64)
            return tf.reshape(numbers, [tf.size(some), items])

        kinds = tf.searchsorted(INTEGER_WIDTHS, tf.gather(self._widths, arrays))
        if len(arrays) == 1:
            return tf.switch_case(kinds[0], [functools.partial(widened, arrays, width) for width in INTEGER_WIDTHS])
        places = tf.dynamic_partition(tf.range(len(arrays)), kinds, len(INTEGER_WIDTHS))
        parts = [widened(tf.gather(arrays, some), width) for some, width in zip(places, INTEGER_WIDTHS, strict=True)]
        return tf.dynamic_stitch(places, parts)


def _group_spec(feature: Feature, columns: int) -> tf.TensorSpec:
    if feature.ragged:
        return tf.TensorSpec([None, 2 if feature.dtype == "bytes" else 1], tf.string)
    return tf.TensorSpec([None, columns, feature.length], tf_dtype(feature))


def _bounds(lengths: Tensor) -> Tensor:
    return tf.pad(tf.cumsum(lengths), [[1, 0]])


def _strings(data: Tensor, bounds: Tensor) -> Tensor:
    return tf.strings.substr(data, bounds[:-1], bounds[1:] - bounds[:-1])


def _pack(values: Tensor, splits: Tensor) -> Tensor:
    """Each row's int64 values as one string. No op gives a tensor's bytes, but its serialized form ends with them."""
    serialized = tf.io.serialize_tensor(values)
    return _strings(serialized, tf.cast(tf.strings.length(serialized), tf.int64) - 8 * (splits[-1] - splits))


def _unpack(packed: Tensor, feature: Feature) -> Tensor:
    if feature.dtype != "bytes":
        return unpack_rows(packed[:, 0], tf_dtype(feature))
    sizes = unpack_rows(packed[:, 1], tf.int64)
    return sizes.with_values(_strings(tf.strings.reduce_join(packed[:, 0], axis=0), _bounds(sizes.values)))
