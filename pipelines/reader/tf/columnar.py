"""Decodes the `columnar` layout, with a few ops for each group of like columns rather than for each column.

A table has a tensor for each column. Where several are alike, they share one `[rows, columns, length]` tensor,
which costs two transposes but moves a row at once. Ids stay int32 until their rows are in order. A long or ragged
column is one string of packed values a row, which tables hand on without a copy; ragged bytes have a second string, of
their lengths.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recprep.pipelines.dataset.layouts.columnar_format import INTEGER_WIDTHS, ITEM_BYTES, array_numbers, roles
from recprep.pipelines.dataset.layouts.damage import REMEDY
from recprep.pipelines.reader.tf.tables import Dataset, Table, take, tf_dtype, unpack_rows, with_rows
from recprep.schemas.features import Feature, Schema
from recprep.transforms.core.maths import Array
from recprep.transforms.core.maths.graph import require

_MAX_GROUPED_LENGTH = 16
_MAX_LOOSE_COLUMNS = 4
_LONG_ROW_BYTES = 512
_TOO_LARGE = f"A shard holds an id far beyond the cardinality in the manifest. {REMEDY}"


class ColumnarDecoder:
    def __init__(self, stored: Schema, columns: dict[str, Feature]) -> None:
        self._index = array_numbers(stored)
        self._columns = columns
        self._held = {name: _held_dtype(feature) for name, feature in columns.items()}
        groups = defaultdict(list)
        for name, feature in sorted(columns.items()):
            alone = feature.ragged or feature.length > _MAX_GROUPED_LENGTH
            groups[name if alone else (self._held[name], feature.length)].append(name)
        self._groups = {f"group{number}": names for number, names in enumerate(groups.values())}
        self._stacked = {key: names for key, names in self._groups.items() if len(names) > _MAX_LOOSE_COLUMNS}
        loose = [name for key, names in self._groups.items() if key not in self._stacked for name in names]
        self._loose = {name: f"column{number}" for number, name in enumerate(loose)}
        self.is_trivial = not any(map(_is_packed, columns.values()))
        self.spec = {key: _column_spec(columns[name]) for name, key in self._loose.items()}
        for key, names in self._stacked.items():
            self.spec[key] = tf.TensorSpec([None, len(names), columns[names[0]].length], self._held[names[0]])

    def chunks(self, records: Dataset, rows: int) -> Dataset:
        empty = np.array([0] * (1 + len(self._index)) + [1] * len(self._index), "<i4")
        return records.concatenate(tf.data.Dataset.from_tensors(empty.tobytes()))

    def table(self, chunk: Array) -> Table:
        header_bytes = 4 * (1 + 2 * len(self._index))
        header = tf.io.decode_raw(tf.strings.substr(chunk, 4, header_bytes - 4), tf.int32)
        sizes, widths = tf.split(header, 2)
        offsets = header_bytes + tf.cumsum(sizes, exclusive=True)
        wanted = [
            [self._index[name, role] for name in names]
            for names in self._groups.values()
            for role in roles(self._columns[names[0]])
        ]
        numbers, counts = np.concatenate(wanted), [len(each) for each in wanted]
        places = zip(*(tf.split(tf.gather(each, numbers), counts) for each in (offsets, sizes, widths)), strict=True)
        table = {}
        for key, names in self._groups.items():
            feature = self._columns[names[0]]
            arrays = {role: _Arrays(chunk, *next(places)) for role in roles(feature)}
            if feature.ragged:
                table[self._loose[names[0]]] = _ragged(feature, **arrays)
            elif _is_packed(feature):
                table[self._loose[names[0]]] = arrays["values"].rows(feature.length)[:, None]
            elif key in self._stacked:
                table[key] = tf.transpose(_fixed(feature, **arrays), [1, 0, 2])
            else:
                # Along the first axis `unstack` would give views, which are no use for the reason given in `cut`.
                by_column = _fixed(feature, **arrays)
                copies = tf.unstack(tf.expand_dims(by_column, 0), axis=1) if len(names) > 1 else [by_column]
                for name, column in zip(names, copies, strict=True):
                    table[self._loose[name]] = tf.reshape(column, [-1, *self._columns[name].shape[1:]])
        return table

    def spread(self, table: Table) -> Table:
        columns = {name: table[key] for name, key in self._loose.items()}
        for key, names in self._stacked.items():
            by_column = tf.unstack(self._widened(names[0], tf.transpose(table[key], [1, 0, 2])))
            for name, column in zip(names, by_column, strict=True):
                columns[name] = tf.reshape(column, [-1]) if self._columns[name].scalar else column
        return columns | {name: self._widened(name, columns[name]) for name in self._loose}

    def _widened(self, name: str, values: Array) -> Array:
        return tf.cast(values, tf.int64) if self._held[name] == tf.int32 else values

    def decode(self, table: Table) -> dict[str, Array]:
        return {name: _unpack(table[name], f) if _is_packed(f) else table[name] for name, f in self._columns.items()}

    def pack(self, columns: dict[str, Array]) -> Table:
        """The inverse of `spread` and `decode`."""
        columns = {
            name: _packed(columns[name]) if _is_packed(feature) else tf.cast(columns[name], self._held[name])
            for name, feature in self._columns.items()
        }
        table = {key: columns[name] for name, key in self._loose.items()}
        for key, names in self._stacked.items():
            table[key] = tf.stack([tf.reshape(columns[name], [-1, self._columns[name].length]) for name in names], 1)
        return table


def item_features(stored: Schema, columns: dict[str, Feature], records: Iterable[bytes]) -> Callable[[Array], Table]:
    """Kept as the reader keeps rows, so that picking some costs a few ops however many features there are."""
    decoder = ColumnarDecoder(stored, columns)
    parts = [decoder.table(tf.constant(record)) for record in records]
    table = {key: tf.concat([part.pop(key) for part in parts], 0) for key in decoder.spec}
    return lambda rows: {
        name: with_rows(each, rows.shape[0]) for name, each in decoder.decode(decoder.spread(take(table, rows))).items()
    }


class _Arrays(NamedTuple):
    """Where a record has the arrays of one role, for each column of a group."""

    record: Array
    offsets: Array
    sizes: Array
    widths: Array

    def packed(self) -> Array:
        return tf.strings.substr(self.record, self.offsets, self.sizes)

    def integers(self, held: tf.DType = tf.int64) -> Array:
        return _integers(self.packed(), self.widths, held)

    def rows(self, length: int) -> Array:
        """The only array, as a string for each row."""
        return _strings(self.record, self.offsets[0] + tf.range(0, self.sizes[0] + 1, self.widths[0] * length))


def _integers(packed: Array, widths: Array, held: tf.DType) -> Array:
    """`[strings, items]`, from strings that have equally many integers, each string in a width of its own."""
    dtypes = [f"int{8 * width}" for width in INTEGER_WIDTHS if width <= held.size]
    with tf.control_dependencies([require(tf.reduce_max(widths) <= held.size, _TOO_LARGE)]):
        kinds = tf.searchsorted(INTEGER_WIDTHS, widths)

    def cast(strings: Array, dtype: str) -> Array:
        return tf.cast(tf.io.decode_raw(strings, dtype), held)

    def mixed() -> Array:
        items = tf.strings.length(packed[0]) // widths[0]
        places, strings = (
            tf.dynamic_partition(each, kinds, len(dtypes)) for each in (tf.range(tf.size(kinds)), packed)
        )
        parts = (tf.reshape(cast(*each), [tf.size(each[0]), items]) for each in zip(strings, dtypes, strict=True))
        return tf.dynamic_stitch(places, list(parts))

    alike = [functools.partial(cast, packed, dtype) for dtype in dtypes]
    if packed.shape[0] == 1:
        return tf.switch_case(kinds[0], alike)
    widest = tf.reduce_max(tf.pad(kinds, [[1, 0]]))
    return tf.switch_case(tf.where(tf.reduce_all(kinds == widest), widest, len(alike)), [*alike, mixed])


def _is_packed(feature: Feature) -> bool:
    return feature.ragged or (
        feature.dtype != "bytes" and feature.length * ITEM_BYTES[feature.dtype] >= _LONG_ROW_BYTES
    )


def _held_dtype(feature: Feature) -> tf.DType:
    if _is_packed(feature):
        return tf.string
    return tf.int32 if feature.dtype == "int64" and 0 < (feature.cardinality or 0) <= 1 << 31 else tf_dtype(feature)


def _fixed(feature: Feature, values: _Arrays, value_lengths: _Arrays | None = None) -> Array:
    """`[columns, rows, length]`."""
    if feature.dtype == "int64":
        items = values.integers(_held_dtype(feature))
    elif value_lengths is None:
        items = tf.io.decode_raw(values.packed(), tf_dtype(feature))
    else:
        lengths = tf.cast(value_lengths.integers(), tf.int32)
        starts = values.offsets[:, None] + tf.cumsum(lengths, axis=1, exclusive=True)
        items = tf.strings.substr(values.record, tf.reshape(starts, [-1]), tf.reshape(lengths, [-1]))
    return tf.reshape(items, [values.offsets.shape[0], -1, feature.length])


def _ragged(feature: Feature, row_lengths: _Arrays, values: _Arrays, value_lengths: _Arrays | None = None) -> Array:
    splits, offset = _bounds(row_lengths.integers()[0]), tf.cast(values.offsets[0], tf.int64)
    if feature.dtype == "int64":
        packed = [_pack(values.integers()[0], splits)]
    elif value_lengths is None:
        packed = [_strings(values.record, offset + splits * tf_dtype(feature).size)]
    else:
        sizes = value_lengths.integers()[0]
        packed = [_strings(values.record, offset + tf.gather(_bounds(sizes), splits)), _pack(sizes, splits)]
    return tf.stack(packed, axis=1)


def _column_spec(feature: Feature) -> tf.TensorSpec:
    if _is_packed(feature):
        return tf.TensorSpec([None, 2 if feature.dtype == "bytes" else 1], tf.string)
    return tf.TensorSpec(feature.shape, _held_dtype(feature))


def _bounds(lengths: Array) -> Array:
    return tf.pad(tf.cumsum(lengths), [[1, 0]])


def _strings(data: Array, bounds: Array) -> Array:
    return tf.strings.substr(data, bounds[:-1], bounds[1:] - bounds[:-1])


def _pack(values: Array, splits: Array) -> Array:
    """Each row's numbers as one string. No op gives a tensor's bytes, but its serialized form ends with them."""
    serialized = tf.io.serialize_tensor(values)
    end = tf.cast(tf.strings.length(serialized), tf.int64)
    return _strings(serialized, end - values.dtype.size * (splits[-1] - splits))


def _packed(column: Array) -> Array:
    if not isinstance(column, tf.RaggedTensor):
        return _pack(tf.reshape(column, [-1]), tf.range(tf.shape(column, tf.int64)[0] + 1) * column.shape[1])[:, None]
    if column.dtype != tf.string:
        return _pack(column.values, column.row_splits)[:, None]
    sizes = tf.cast(tf.strings.length(column.values), tf.int64)
    texts = _strings(tf.strings.reduce_join(column.values, axis=0), tf.gather(_bounds(sizes), column.row_splits))
    return tf.stack([texts, _pack(sizes, column.row_splits)], axis=1)


def _unpack(packed: Array, feature: Feature) -> Array:
    if not feature.ragged:
        rows = tf.reshape(packed, [-1])
        if feature.dtype == "int64":
            return tf.reshape(
                _integers(rows, tf.strings.length(rows) // feature.length, tf.int64), [-1, feature.length]
            )
        return tf.reshape(tf.io.decode_raw(rows, tf_dtype(feature)), [-1, feature.length])
    if feature.dtype != "bytes":
        return unpack_rows(packed[:, 0], tf_dtype(feature))
    sizes = unpack_rows(packed[:, 1], tf.int64)
    return sizes.with_values(_strings(tf.strings.reduce_join(packed[:, 0], axis=0), _bounds(sizes.values)))
