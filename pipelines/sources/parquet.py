"""Parquet. A piece is a range of rows."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines.sources.base import CHUNK_BYTES, InputFile, Piece
from recprep.pipelines.sources.columns.nested import Route
from recprep.pipelines.sources.columns.values import is_text
from recprep.pipelines.sources.detect import PARQUET
from recprep.pipelines.sources.instants.int96 import int96_in_utc
from recprep.pipelines.sources.tables import DAMAGE, Matcher, Part, TableSource, damage, open_file
from recprep.schemas.errors import DataError
from recprep.schemas.manifest import UnreadRest

_FEWEST_PIECES = 4
_FEWEST_CODED_ROWS, _BYTES_A_CODE = 8192, 2
_BYTES_A_ROW = 100  # A guess, for a file whose footer is lost.


def open_parquet(stream: Any, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream,
        buffer_size=0 if isinstance(stream, pa.BufferReader) else 1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        binary_type=pa.large_binary(),
        coerce_int96_timestamp_unit="us",  # Nanoseconds would wrap around outside the years 1677 to 2262.
        **options,
    )


class ParquetSource(TableSource):
    def schema(self, file: InputFile) -> pa.Schema:
        with open_file(file) as stream, contextlib.suppress(*DAMAGE):
            return open_parquet(stream).schema_arrow
        return pa.schema([])

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        """Cuts between row groups, and inside them only if there are few, since decoding starts at a group's top."""
        with open_file(file) as stream:
            try:
                counts = _group_rows(open_parquet(stream).metadata)
            except DAMAGE:
                return [Piece(file)]
        step = max(1, sum(counts) * size // file.size)
        starts, first = [0], 0
        for count in filter(None, counts):
            shares = max(1, min(-(-_FEWEST_PIECES // len(counts)), count // step))
            for start in (first + count * share // shares for share in range(shares)):
                if start - starts[-1] >= step:
                    starts.append(start)
            first += count
        return [Piece(file, start, stop, start) for start, stop in itertools.pairwise([*starts, first])]

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        file = piece.file
        with open_file(file) as stream:
            try:
                reader = open_parquet(stream)
                schema = reader.schema_arrow
            except DAMAGE as error:
                if stream.read_at(len(PARQUET), 0) != PARQUET[: file.size]:
                    raise DataError(f"{file.path}: this is not a Parquet file; leave it out of the inputs") from None
                yield damage(file, "the footer", error, file.size // _BYTES_A_ROW)
                return
            columns = list(dict.fromkeys(_stored_path(schema, route) for route in matcher.match(file, schema).values()))
            texts = {each.name for each in schema if is_text(each.type)}.intersection(columns)
            if coded := _coded_texts(reader.metadata, texts):
                reader = open_parquet(stream, metadata=reader.metadata, read_dictionary=coded)
            in_utc = int96_in_utc(reader, self.fields.values())
            counts = _group_rows(reader.metadata)
            stop, row_bytes = sum(counts) if piece.stop is None else piece.stop, file.size / max(sum(counts), 1)
            for group, (row, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(counts)])):
                start, end = max(row, piece.start), min(end, stop)
                if start >= end:
                    continue
                size = self._batch_rows(reader.metadata.row_group(group))
                try:
                    for batch in reader.iter_batches(size, [group], columns, use_threads=False):
                        if row + len(batch) > start:
                            kept = in_utc(batch)[max(start - row, 0) : end - row]
                            yield Part(kept, max(row, start), int(len(kept) * row_bytes))
                        row += len(batch)
                        if row >= end:
                            break
                    else:
                        raise pa.ArrowInvalid("a row group has fewer rows than the footer says")
                except DAMAGE as error:
                    yield damage(file, f"row {max(row, start) + 1}", error, end - max(row, start))

    def _batch_rows(self, group: pq.RowGroupMetaData) -> int:
        return max(1, min(self.chunk_rows, CHUNK_BYTES * group.num_rows // max(group.total_byte_size, 1)))


def _coded_texts(metadata: pq.FileMetaData, texts: Collection[str]) -> list[str]:
    """Those of the columns of `texts` that, to judge by one row group, store a dictionary and codes alone.

    Arrow would have to hash the values of any other.
    """
    group = metadata.row_group(0) if texts and metadata.num_row_groups else None
    if not group or group.num_rows < _FEWEST_CODED_ROWS:
        return []
    coded = []
    for column in map(group.column, range(group.num_columns)):
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page and column.path_in_schema in texts:
            dictionary_bytes = column.data_page_offset - column.dictionary_page_offset
            if column.total_compressed_size - dictionary_bytes <= _BYTES_A_CODE * group.num_rows:
                coded.append(column.path_in_schema)
    return coded


def _group_rows(metadata: pq.FileMetaData) -> list[int]:
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def _stored_path(schema: pa.Schema, route: Route) -> str:
    """The route as far as it leads through plain structs, whose other members need not be read."""
    if len(route) == 1:
        return route[0]
    kind, depth = schema.field(route[0]).type, 1
    while depth < len(route) and pa.types.is_struct(kind):
        kind, depth = kind.field(route[depth]).type, depth + 1
    return ".".join(route[:depth])
