"""Decodes the `example` layout with the job's own parser."""

from collections import defaultdict

import numpy as np

from recprep.pipelines.dataset.layouts.example_format import encoding
from recprep.pipelines.dataset.layouts.records import Records
from recprep.pipelines.kernels import example_parser as parser
from recprep.pipelines.kernels import wire
from recprep.pipelines.reader.arrays.tables import Column, Table, bounds, held_dtype, shaped, strings
from recprep.schemas.features import Feature
from recprep.transforms.core.memory import address

_KINDS = {"int64_list": wire.INT64_LIST, "float_list": wire.FLOAT_LIST}


class ExampleDecoder:
    def __init__(self, columns: dict[str, Feature]) -> None:
        self._indexer = parser.ExampleIndexer(list(columns))
        self._kinds = np.array([[_KINDS.get(encoding(each), wire.BYTES_LIST)] for each in columns.values()])
        self._counts = np.array([[1 if encoding(f) in ("packed", "bits") else f.length] for f in columns.values()])
        alike: dict[Feature, dict[str, int]] = defaultdict(dict)
        for number, (name, feature) in enumerate(columns.items()):
            alike[feature][name] = number
        self._groups = [(feature, list(found), np.array(list(found.values()))) for feature, found in alike.items()]
        """Like columns are decoded as one, end to end."""

    def table(self, records: Records) -> Table:
        """Raises `ValueError` for rows of another schema."""
        wanted = slice(records.first, records.stop)
        index, well_formed = self._indexer.index(records.data, records.starts[wanted], records.sizes[wanted])
        counted = (index[..., parser.COUNT] == self._counts) | (self._counts < 0)
        if not (well_formed.all() and counted.all() and (index[..., parser.KIND] == self._kinds).all()):
            raise ValueError("its rows do not have the manifest's columns")
        base, rows, table = address(records.data), index.shape[1], Table()
        for feature, names, numbers in self._groups:
            column = _column(base, index[numbers].reshape(-1, index.shape[2]), feature)
            table.update((name, column[at * rows : (at + 1) * rows]) for at, name in enumerate(names))
        return table


def _column(base: int, index: np.ndarray, feature: Feature) -> Column:
    stored, rows = encoding(feature), np.arange(len(index) + 1)
    if stored in ("packed", "bits"):
        splits = rows
    else:
        splits = bounds(index[:, parser.COUNT]) if feature.ragged else rows * feature.length
    if stored == "int64_list":
        parser.decode_ints(base, index, splits, values := np.empty(splits[-1], np.int64))
        return shaped(values.astype(feature.dtype, copy=False), splits, feature)
    if stored == "float_list":
        parser.decode_floats(base, index, splits, address(values := np.empty(splits[-1], np.float32)))
        return shaped(values, splits, feature)
    data = np.empty((index[:, parser.STOP] - index[:, parser.START]).sum(), np.uint8)
    parser.decode_bytes(base, index, splits, ends := np.empty(splits[-1] + 1, np.int64), address(data))
    if stored == "bytes_list":
        return shaped(strings(data, ends), splits, feature)
    if stored == "bits":
        bits = np.unpackbits(data[: ends[-1]].reshape(len(index), -1), axis=1, count=feature.length, bitorder="little")
        return bits.view(bool)
    values = data[: ends[-1]].view(held_dtype(feature))
    return shaped(values, ends // values.itemsize, feature)
