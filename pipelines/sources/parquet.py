"""Parquet. A piece is a range of rows."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.columns.nested import Route
from recprep.pipelines.sources.columns.values import is_text
from recprep.pipelines.sources.detect import PARQUET
from recprep.pipelines.sources.files.faults import DAMAGE, ignoring_damage, require_damage
from recprep.pipelines.sources.instants.int96 import int96_in_utc
from recprep.pipelines.sources.sizes.parquet_batches import Batches, Leaf, is_small, plan_batches
from recprep.pipelines.sources.sizes.parquet_footer import TextSizes
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, damage, open_file, require_format
from recprep.schemas.manifest import UnreadRest

_FEWEST_PIECES = 4
_FEWEST_CODED_ROWS, _BYTES_A_CODE, _MOST_DICTIONARY_BYTES = 8192, 2, 256 << 10


def open_parquet(stream: Any, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream,
        buffer_size=0 if isinstance(stream, pa.BufferReader) else 1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        binary_type=None if options.get("read_dictionary") else pa.large_binary(),  # Arrow has no large dictionaries.
        coerce_int96_timestamp_unit="us",  # Nanoseconds would wrap around outside the years 1677 to 2262.
        **options,
    )


class ParquetSource(TableSource):
    def schema(self, file: InputFile) -> pa.Schema:
        with open_file(file) as stream, ignoring_damage():
            return open_parquet(stream).schema_arrow
        return pa.schema([])

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        """Cuts between row groups, and inside them only if there are few, since decoding starts at a group's top."""
        counts: list[int] = []
        with open_file(file) as stream, ignoring_damage():
            counts = _group_rows(open_parquet(stream).metadata)
        if not counts:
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
                require_damage(error)
                require_format(file, stream.read_at(len(PARQUET), 0), "a Parquet file", PARQUET)
                yield damage(file, "the footer", error, None)
                return
            paths = {name: _stored_path(schema, route) for name, route in matcher.match(file, schema).items()}
            columns = list(dict.fromkeys(paths.values()))
            text_sizes, leaves = TextSizes(stream, reader.metadata), list[Leaf]()
            is_flat = not any(kind.num_fields or isinstance(kind, pa.BaseExtensionType) for kind in schema.types)
            readers, most_rows = {frozenset[str](): reader}, self.chunk_rows
            in_utc = int96_in_utc(reader, self.fields.values())
            worked_on = (path for name, path in paths.items() if not self.fields[name].is_only_stored)
            coded = _coded_texts(reader, schema, worked_on)
            counts = _group_rows(reader.metadata)
            stop, row_bytes = sum(counts) if piece.stop is None else piece.stop, file.size / max(sum(counts), 1)
            for group, (row, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(counts)])):
                start, end = max(row, piece.start), min(end, stop)
                if start >= end:
                    continue
                try:
                    place, stored = f"{file.path}, row {row + 1} or later", reader.metadata.row_group(group)
                    if is_flat and is_small(stored):
                        plan = Batches(frozenset(), most_rows)
                    else:
                        leaves = leaves or _leaves(reader, schema, columns, coded)
                        plan = plan_batches(stream, place, stored, leaves, partial(text_sizes.of, group), most_rows)
                    plan = plan._replace(coded=plan.coded | coded)
                    if plan.coded not in readers:
                        readers[plan.coded] = open_parquet(stream, metadata=reader.metadata, read_dictionary=plan.coded)
                    for batch in _batches(readers[plan.coded], group, columns, plan):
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


def _batches(reader: pq.ParquetFile, group: int, columns: list[str], plan: Batches) -> Iterator[pa.RecordBatch]:
    """Arrow looks at its batch size anew for each batch."""
    batches, row = reader.iter_batches(plan.rows_after(0), [group], columns, use_threads=False), 0
    for batch in batches:
        yield batch
        row += len(batch)
        reader.reader.set_batch_size(plan.rows_after(row))


def _leaves(reader: pq.ParquetFile, schema: pa.Schema, columns: list[str], coded: frozenset[str]) -> list[Leaf]:
    """The stored columns at or below these paths."""
    leaves, paths = [], reader.reader.column_paths
    for index in reader._get_column_indices(columns):
        stored = reader.schema.column(index)
        leaves.append(Leaf(index, stored, _can_be_coded(schema.field(paths[index][0]).type), stored.path in coded))
    return leaves


def _can_be_coded(kind: pa.DataType) -> bool:
    """Arrow reads no extension type as a dictionary, and looks no key up in a map of them."""
    if isinstance(kind, (pa.BaseExtensionType, pa.MapType)):
        return False
    return all(_can_be_coded(kind.field(index).type) for index in range(kind.num_fields))


def _holds_texts(kind: pa.DataType) -> bool:
    return is_text(kind.value_type if isinstance(kind, pa.ListType | pa.LargeListType) else kind)


def _coded_texts(reader: pq.ParquetFile, schema: pa.Schema, columns: Iterable[str]) -> frozenset[str]:
    """The stored texts of these columns that, to judge by one row group, are a short dictionary and codes alone.

    Arrow would have to hash the values of any other, and copies the dictionary for each batch.
    """
    group = reader.metadata.row_group(0) if reader.metadata.num_row_groups else None
    if not group or group.num_rows < _FEWEST_CODED_ROWS:
        return frozenset()
    names, coded = {each.name for each in schema if _holds_texts(each.type)}.intersection(columns), set()
    for number, path in enumerate(reader.reader.column_paths):
        if (
            path[0] in names
            and (column := group.column(number)).physical_type == "BYTE_ARRAY"
            and column.has_dictionary_page
        ):
            dictionary_bytes, values = column.data_page_offset - column.dictionary_page_offset, column.num_values
            has_only_codes = column.total_compressed_size - dictionary_bytes <= _BYTES_A_CODE * values
            if has_only_codes and dictionary_bytes * group.num_rows <= _MOST_DICTIONARY_BYTES * values:
                coded.add(column.path_in_schema)
    return frozenset(coded)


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
