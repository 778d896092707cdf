"""TFRecord files of `tf.train.Example`s: plain, gzip or zlib."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.kernels import example_parser as parser
from recprep.pipelines.kernels import wire
from recprep.pipelines.kernels.inflate import inflating
from recprep.pipelines.sources.base import CHUNK_ROWS, Chunk, InputFile, Piece, Source
from recprep.pipelines.sources.columns.values import convert, without_nulls
from recprep.pipelines.sources.files.required import refuse_misspelt
from recprep.pipelines.sources.records import Records, cut_records, read_records
from recprep.pipelines.sources.sizes.arrays import VALUE_BYTES
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES
from recprep.pipelines.sources.survey import ExampleSurvey
from recprep.schemas.errors import BadRow
from recprep.schemas.features import VARIABLE, Field, RawDtype
from recprep.transforms.core import arrow
from recprep.transforms.core.coded import AnyColumn
from recprep.transforms.core.memory import address

_SURVEYED_RECORDS, _SURVEYED_BYTES = 1000, 1 << 20
_LONG_RECORD = 8 << 10
KINDS = {"bytes": wire.BYTES_LIST, "float32": wire.FLOAT_LIST, "int64": wire.INT64_LIST, "bool": wire.INT64_LIST}
DTYPES: dict[int, RawDtype] = {wire.BYTES_LIST: "bytes", wire.FLOAT_LIST: "float32", wire.INT64_LIST: "int64"}
KIND_NAMES = {wire.BYTES_LIST: "bytes_list", wire.FLOAT_LIST: "float_list", wire.INT64_LIST: "int64_list"}


class TFRecordSource(Source):
    has_schema = False

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        return cut_records(file, size)

    def worth_copying(self, stored: io.BufferedIOBase) -> Any:
        """Long records take longer to inflate than to process, so nothing would be gained."""
        inflating(stored).readinto(length := bytearray(8))
        stored.seek(0)
        return inflating(stored) if int.from_bytes(length, "little") < _LONG_RECORD else stored

    def names(self, file: InputFile) -> list[str]:
        survey = ExampleSurvey()
        for records in itertools.islice(read_records([Piece(file)], _SURVEYED_RECORDS), 1):
            survey.add(records, slice(np.searchsorted(records.sizes.cumsum(), _SURVEYED_BYTES) + 1))
        return sorted({name for name, _ in survey.lengths})

    @property
    def is_costly(self) -> bool:
        """Wide rows are not, since most of their values are decoded only for the rows that stay."""
        return self.chunk_rows == CHUNK_ROWS

    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        records = read_records(pieces, self.chunk_rows, self.tolerant, self.spare)
        return (refuse_misspelt(self, chunk) for chunk in self.chunks(records))

    def chunks(self, examples: Iterable[Records]) -> Iterator[Chunk]:
        for records, index, well_formed in self._indexed(examples):
            bad_rows = self._check(index, well_formed) | records.bad_rows
            index[:, list(bad_rows)] = 0
            if records.sizes.max(initial=0) > MAX_CELL_BYTES:
                records.require_small_cells(self.fields, cell_sizes(index, self.fields))
            by_name, converted = dict(zip(self.fields, index, strict=True)), {}
            for name, field in self.fields.items():
                if field.clock or field.only_finite or field.compared or field.nulls:
                    converted[name], problems = _convert(records, field, by_name.pop(name))
                    bad_rows = problems | bad_rows
            yield _ExampleChunk(
                records.origins,
                records.input_bytes,
                records,
                self.fields,
                by_name,
                converted,
                bad_rows=bad_rows,
                unread=records.unread,
            )

    def _indexed(self, examples: Iterable[Records]) -> Iterator[tuple[Records, np.ndarray, np.ndarray]]:
        """A stored byte may decode to eight, so records with long lists are taken in parts."""
        indexer = parser.ExampleIndexer(list(self.fields))
        lists = [slot for slot, field in enumerate(self.fields.values()) if field.length == VARIABLE]
        for records in examples:
            index, well_formed = indexer.index(records.buffer, records.starts, records.sizes)
            sizes = VALUE_BYTES * index[lists, :, parser.COUNT].sum(0, np.int64)
            for some, rows in records.by_decoded_size(sizes):
                yield some, np.ascontiguousarray(index[:, rows]), well_formed[rows]

    def _check(self, index: np.ndarray, well_formed: np.ndarray) -> dict[int, BadRow]:
        """Checks the kind and length of every wanted value, also in rows that will never be decoded."""
        malformed = BadRow("malformed record", None, "the record is not a tf.train.Example")
        bad_rows = dict.fromkeys(np.flatnonzero(~well_formed).tolist(), malformed)
        for field, entries in zip(self.fields.values(), index, strict=True):
            kinds, counts, kind = entries[:, parser.KIND], entries[:, parser.COUNT], KINDS[field.dtype]
            misfit = np.zeros(len(kinds), bool) if field.clock else kinds != kind  # A time may be of any kind.
            wrong = misfit if field.length == VARIABLE else misfit | (counts != field.length)
            for row in np.flatnonzero(wrong & (kinds != 0)).tolist():
                if misfit[row]:
                    bad = BadRow("wrong kind", field.name, f"found {KIND_NAMES[kinds[row]]}, not {KIND_NAMES[kind]}")
                else:
                    bad = BadRow("wrong length", field.name, f"found {counts[row]} values, not {field.length}")
                bad_rows.setdefault(row, bad)
        return bad_rows


@dataclass
class _ExampleChunk(Chunk):
    records: Records
    fields: Mapping[str, Field]
    index: Mapping[str, np.ndarray]
    converted: Mapping[str, pa.Array]
    """The fields that are not in `index`: their values decide whether they are bad or absent, so they were decoded."""

    def held(self, names: Sequence[str], rows: np.ndarray | None = None) -> dict[str, AnyColumn]:
        return {name: self._column(name, None if rows is None or len(rows) == len(self) else rows) for name in names}

    def absent(self) -> Mapping[str, np.ndarray]:
        absent = {name: entries[:, parser.KIND] == 0 for name, entries in self.index.items()}
        return {name: rows for name, rows in absent.items() if rows.any()} | arrow.absent_rows(self.converted)

    def _column(self, name: str, rows: np.ndarray | None) -> pa.Array:
        if name in self.converted:
            return self.converted[name] if rows is None else self.converted[name].take(rows)
        return decode(
            self.records, self.fields[name], self.index[name] if rows is None else self.index[name].take(rows, 0)
        )


def cell_sizes(index: np.ndarray, fields: Mapping[str, Field]) -> np.ndarray:
    """For each field and record, about the size that the limit on a cell counts."""
    spans = index[..., parser.STOP] - index[..., parser.START]
    is_text = np.array([field.dtype == "bytes" for field in fields.values()], bool)
    return np.where(is_text[:, None], spans, index[..., parser.COUNT])


def _convert(records: Records, field: Field, index: np.ndarray) -> tuple[pa.Array, dict[int, BadRow]]:
    """A field's column and bad rows, with the values of each stored kind converted as in any other format."""
    kinds, length = index[:, parser.KIND], field.used_length or field.length
    columns, bad_rows = [], dict[int, BadRow]()
    for kind in [kind for kind in DTYPES if (kinds == kind).any()] or [KINDS[field.dtype]]:
        stored = decode(records, replace(field, dtype=DTYPES[kind]), index * (kinds == kind)[:, None])
        values, splits = arrow.flat_values(stored)
        absent = np.asarray(stored.is_null())
        if length > 1 and absent.any():
            values = pc.if_else(absent.repeat(length), None, values)
        values, problems = convert(values, field, np.arange(len(index) + 1) * length if splits is None else splits)
        columns.append(
            arrow.from_values(without_nulls(values, field), length, splits, absent if absent.any() else None)
        )
        bad_rows |= problems
    return columns[0] if len(columns) == 1 else pc.coalesce(*columns), bad_rows


def decode(records: Records, field: Field, index: np.ndarray) -> pa.Array:
    base, length = address(records.buffer), field.used_length or field.length
    if field.length == VARIABLE:
        splits = np.concatenate([[0], np.cumsum(index[:, parser.COUNT])])
    else:
        splits = np.arange(0, len(index) * length + 1, length)
    absent = index[:, parser.KIND] == 0
    valid = pa.py_buffer(np.packbits(~absent, bitorder="little")) if length == 1 and absent.any() else None
    if field.dtype == "bytes":
        bounds = np.empty(splits[-1] + 1, np.int64)
        data = np.empty((index[:, parser.STOP] - index[:, parser.START]).sum(), np.uint8)
        parser.decode_bytes(base, index, splits, bounds, address(data))
        buffers = [bounds, data]
    elif field.dtype == "float32":
        buffers = [np.empty(splits[-1], np.float32)]
        parser.decode_floats(base, index, splits, address(buffers[0]))
    else:
        numbers = np.empty(splits[-1], np.int64)
        parser.decode_ints(base, index, splits, numbers)
        buffers = [np.packbits(numbers != 0, bitorder="little") if field.dtype == "bool" else numbers]
    kind = arrow.arrow_type(field.dtype, 1)
    values = pa.Array.from_buffers(kind, int(splits[-1]), [valid, *map(pa.py_buffer, buffers)])
    return arrow.from_values(values, length, splits, absent if absent.any() else None)
