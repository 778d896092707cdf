"""TFRecord files of `tf.train.SequenceExample`s, read as a row a record or as a row a step.

A step is a `Feature`, so the Example codec decodes it. tfx-bsl's decoder cuts a step's int64 to 32 bits.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from recprep.pipelines.kernels import example_parser as parser
from recprep.pipelines.kernels.example_parser import COUNT, FEATURE_LIST, KIND, START, STOP
from recprep.pipelines.kernels.names import Names
from recprep.pipelines.sources.base import CHUNK_BYTES, Chunk, InputFile, Origins, Piece, Source, TableChunk
from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.pipelines.sources.columns.nested import follow
from recprep.pipelines.sources.files.required import refuse_misspelt
from recprep.pipelines.sources.records import Records, cut_records, read_records
from recprep.pipelines.sources.sizes.arrays import VALUE_BYTES
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES
from recprep.pipelines.sources.tfrecord import DTYPES, KIND_NAMES, KINDS, cell_sizes, decode
from recprep.schemas.errors import BadRow
from recprep.schemas.features import VARIABLE, Field
from recprep.transforms.core.memory import address

_RECORDS = 4096
_MALFORMED = BadRow("malformed record", None, "the record is not a tf.train.SequenceExample")
_NO_LISTS = BadRow("malformed record", None, "the record is not a tf.train.SequenceExample with feature lists")
_UNEVEN = BadRow("wrong length", None, "the record's feature lists differ in their number of steps")


class SequenceExampleSource(Source):
    """A record is a row, and each feature list a list field."""

    has_schema = False
    by_step: ClassVar[bool] = False

    def schema(self, file: InputFile) -> pa.Schema:
        """The first records' features, each as a list of its values."""
        from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder

        kinds: dict[str, pa.DataType] = {}
        for records in itertools.islice(read_records([Piece(file)], 100), 1):
            for row in range(len(records.starts)):
                with contextlib.suppress(RuntimeError, UnicodeError):
                    batch = SequenceExamplesToRecordBatchDecoder("#").DecodeBatch([records.payload(row)])
                    table = pa.table(batch).flatten()
                    for name, column in zip(table.column_names, table.columns, strict=True):
                        if (kind := follow(column.chunk(0), ()).values.type) != pa.null():
                            kinds[name.removeprefix("#.")] = kind
        return pa.schema((name, pa.large_list(kind)) for name, kind in sorted(kinds.items()))

    def names(self, file: InputFile) -> list[str]:
        return self.schema(file).names

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        pieces = cut_records(file, size)
        if not self.by_step:
            return pieces
        rows = (sum(map(len, replace(self, fields={}).read([piece]))) for piece in pieces[:-1])
        firsts = itertools.accumulate(rows, initial=0)
        return [piece._replace(first_row=first) for piece, first in zip(pieces, firsts, strict=True)]

    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        next_row, names = np.array([piece.first_row for piece in pieces]), Names(list(self.fields))
        for records in self._records(pieces):
            found, counts, bad = self._index(records, names)
            of_row, starts = np.arange(len(counts)).repeat(counts), counts.cumsum() - counts
            steps = [_steps(records, each) for each in found]
            if records.sizes.max(initial=0) > MAX_CELL_BYTES:
                self._require_small_cells(records, steps)
            # Each row gets a copy of the context.
            context = ((found[..., STOP] - found[..., START]) * (found[..., KIND] != FEATURE_LIST)).sum(0)
            most = max(min(self.chunk_rows, CHUNK_BYTES // int(context.max(initial=1))), 1)
            for first in range(0, max(len(of_row), 1), most):
                record, columns = of_row[first : first + most], {}
                bad_rows = {row: bad[record[row]] for row in np.flatnonzero(np.isin(record, list(bad))).tolist()}
                position = first + np.arange(len(record)) - starts[record] if self.by_step else None
                for field, (index, bounds), kinds in zip(self.fields.values(), steps, found[..., KIND], strict=True):
                    listed = kinds[record] == FEATURE_LIST
                    columns[field.name], problems = _column(records, field, index, bounds, record, listed, position)
                    bad_rows = problems | bad_rows
                where, file = records.origins, records.origins.file[record]
                ordinal = next_row[file] + np.arange(len(file)) - np.searchsorted(file, file)
                next_row += np.bincount(file, minlength=len(next_row))
                origins = Origins(where.files, file, ordinal, where.place[record], where.unit)
                input_bytes, unread = (records.input_bytes, records.unread) if first + most >= len(of_row) else (0, [])
                yield refuse_misspelt(self, TableChunk(origins, input_bytes, columns, bad_rows=bad_rows, unread=unread))

    def _records(self, pieces: Sequence[Piece]) -> Iterator[Records]:
        """A stored byte may decode to eight."""
        for records in read_records(pieces, _RECORDS if self.by_step else self.chunk_rows, self.tolerant, self.spare):
            yield from (some for some, _ in records.by_decoded_size(VALUE_BYTES * records.sizes))

    def _require_small_cells(self, records: Records, steps: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        for (name, field), (index, bounds) in zip(self.fields.items(), steps, strict=True):
            sizes, of_record = cell_sizes(index[None], {name: field})[0, :-1], np.zeros(len(bounds) - 1, np.int64)
            combine = np.maximum if self.by_step else np.add
            combine.at(of_record, np.arange(len(of_record)).repeat(np.diff(bounds)), sizes)
            records.require_small_cells([name], of_record[None])

    def _index(self, records: Records, names: Names) -> tuple[np.ndarray, np.ndarray, dict[int, BadRow]]:
        """Where each name lies in each record, each record's rows, and the bad records."""
        count = len(records.starts)
        found, steps = np.zeros((len(self.fields), count, 4), np.int32), np.empty((2, count), np.int64)
        parser.index_sequences(address(records.buffer), records.starts, records.sizes, *names.table, found, steps)
        fewest, most = steps
        most[list(records.bad_rows)] = -2
        faults = {_UNEVEN: fewest != most, _NO_LISTS: most == -1} if self.by_step else {}
        faults[_MALFORMED] = most == -2
        bad = {record: fault for fault, flags in faults.items() for record in np.flatnonzero(flags).tolist()}
        found[:, list(bad)] = 0
        return found, np.where(self.by_step & (most >= 0), most, 1), bad | records.bad_rows


class BatchTFRecordSource(SequenceExampleSource):
    """EasyRec's batches: each step of the feature lists is a row, which also gets the record's context."""

    by_step = True


def _steps(records: Records, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of one name's steps, with an absent one last, and where each record's start. A context is one step."""
    bounds = np.append(0, found[:, COUNT].cumsum())
    index = np.zeros((1, bounds[-1] + 1, 4), np.int32)
    parser.index_steps(address(records.buffer), found, index)
    return index[0], bounds


def _column(
    records: Records,
    field: Field,
    index: np.ndarray,
    bounds: np.ndarray,
    record: np.ndarray,
    listed: np.ndarray,
    position: np.ndarray | None,
) -> tuple[pa.Array, dict[int, BadRow]]:
    """For each row, the values of its `record`'s step at `position`, or else of all its steps end to end."""
    starts, counts = bounds[record], np.diff(bounds)[record]
    if position is not None:
        starts, counts, listed = np.where(counts, starts + position * listed, -1), np.ones_like(counts), listed & False
    splits = np.append(0, counts.cumsum())
    index, row_of = (
        index[(starts - splits[:-1]).repeat(counts) + np.arange(splits[-1])],
        np.arange(len(record)).repeat(counts),
    )
    kinds = index[:, KIND]
    kind = int(kinds.max()) if field.clock and (kinds > 0).any() else KINDS[field.dtype]  # A time may be of any kind.
    wrong, bad_rows = np.flatnonzero((kinds != kind) & (kinds != 0)), {}
    for row, first in zip(*np.unique(row_of[wrong], return_index=True), strict=True):
        stored = KIND_NAMES.get(kinds[wrong[first]])
        bad_rows[int(row)] = (
            BadRow("wrong kind", field.name, f"found {stored}, not {KIND_NAMES[kind]}") if stored else _MALFORMED
        )
    index[wrong] = 0
    values = decode(records, Field(field.name, DTYPES[kind], VARIABLE), index).flatten()
    sizes = index[:, COUNT]
    if (gaps := listed[row_of] & (sizes == 0)).any():  # They stay as missing values, so that lists stay in line.
        held = (~gaps).repeat(sizes := sizes + gaps)
        values = values.take(pa.array(held.cumsum() - 1, mask=~held))
    absent = ~listed & (np.bincount(row_of, index[:, KIND], len(record)) == 0)
    column, problems = conform(Entries(values, np.append(0, sizes.cumsum())[splits], absent), field)
    return column, problems | bad_rows
