"""Avro container files. A piece is a range of bytes that holds whole blocks."""

import contextlib
import io
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.detect import AVRO
from recprep.pipelines.sources.files.faults import open_input, require_damage
from recprep.pipelines.sources.sizes import blocks
from recprep.pipelines.sources.sizes.limits import row_too_large
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, damage, require_format
from recprep.schemas.errors import DataError
from recprep.schemas.manifest import UnreadRest

_SYNC = 16
_MAX_ROW_BYTES = 128 << 20
_HELD_PIECES = 32
"""A block of fewer pieces is decompressed before it is decoded, which is quicker."""
_NOT_FILLED = "a block's records do not fill it"
_CODECS = {"deflate": "deflate", "bzip2": "bzip2", "xz": "xz", "zstandard": "zstd", "snappy": "snappy", "lz4": "lz4"}
_UNREADABLE = pa.binary(0)
"""Stands for a record inside itself, or a union of unlike types."""
_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.large_binary(),
    "fixed": pa.large_binary(),
    "string": pa.large_string(),
    "enum": pa.large_string(),
}
_TIMES = {"date": pa.date32(), "time-millis": pa.time32("ms"), "time-micros": pa.time64("us")} | {
    f"{prefix}timestamp-{name}": pa.timestamp(unit, zone)
    for prefix, zone in (("", "UTC"), ("local-", None))
    for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
}


class _Header(NamedTuple):
    schema: pa.Schema
    avro: dict[str, Any]
    """The schema without the logical types of which fastavro would make Python objects."""
    codec: str
    sync: bytes


def _read_header(file: InputFile, stream: Any, wanted: Iterable[str] = ()) -> _Header:
    require_format(file, stream.read(len(AVRO)), "an Avro file", AVRO)
    metadata: Any = fastavro.schemaless_reader(stream, {"type": "map", "values": "bytes"})
    text = metadata["avro.schema"]
    whole = _arrow_type(fastavro.parse_schema(json.loads(text)), {})  # Which gives named types their full names.
    if not isinstance(whole, pa.StructType):
        raise DataError(f"{file.path}: its values are not records, so it has no columns")
    unreadable = list[str]()
    kind = _readable(whole, "", unreadable)
    for name in wanted:  # Otherwise it would count as absent, and a default would replace its values.
        if f"{name}.".casefold().startswith(tuple(unreadable)):
            raise DataError(
                f"{file.path}: the column {name!r} is a union of unlike types, or a record inside itself, "
                "which no field can hold. Save it with one type."
            )
    plain = json.loads(
        text, object_hook=lambda node: {k: v for k, v in node.items() if k != "logicalType" or v == "decimal"}
    )
    return _Header(pa.schema(kind), plain, metadata.get("avro.codec", b"null").decode(), stream.read(_SYNC))


def _arrow_type(avro: Any, named: dict[str, Any]) -> pa.DataType:
    if isinstance(avro, str):
        return _TYPES[avro] if avro in _TYPES else named.get(avro, _UNREADABLE)
    if isinstance(avro, list):
        kinds = {_arrow_type(each, named) for each in avro} - {pa.null()} or {pa.null()}
        wider = [pair[1] for pair in ((pa.int32(), pa.int64()), (pa.float32(), pa.float64())) if kinds == set(pair)]
        return kinds.pop() if len(kinds) == 1 else next(iter(wider), _UNREADABLE)
    if avro.get("logicalType") == "decimal":
        kind = (pa.decimal128 if avro["precision"] <= 38 else pa.decimal256)(avro["precision"], avro.get("scale", 0))
    elif avro.get("logicalType") in _TIMES:
        kind = _TIMES[avro["logicalType"]]
    elif avro["type"] == "record":
        kind = pa.struct({member["name"]: _arrow_type(member["type"], named) for member in avro["fields"]})
    elif avro["type"] in ("array", "map"):
        inner = _arrow_type(avro.get("items") or avro["values"], named)
        kind = pa.large_list(inner) if avro["type"] == "array" else pa.map_(pa.string(), inner)
    else:
        kind = _arrow_type(avro["type"], named)
    named[avro.get("name", "")] = kind
    return kind


def _readable(kind: pa.DataType, path: str, left_out: list[str]) -> pa.DataType | None:
    """The type without what no column can hold, whose dotted paths it notes."""
    if kind == _UNREADABLE:
        left_out.append(path.casefold())
        return None
    if pa.types.is_struct(kind):
        members = {member.name: _readable(member.type, f"{path}{member.name}.", left_out) for member in kind}
        return pa.struct({name: member for name, member in members.items() if member is not None})
    if not kind.num_fields:
        return kind
    is_map = pa.types.is_map(kind)
    if (inner := _readable(kind.item_type if is_map else kind.value_type, path, left_out)) is None:
        return None
    return pa.map_(pa.string(), inner) if is_map else pa.large_list(inner)


def _reader_schema(avro: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any] | None:
    """Has fastavro skip the other columns, which pays where they are most. One that defines a named type stays."""
    fields = [each for each in avro["fields"] if each["name"] in wanted or '"name"' in json.dumps(each["type"])]
    return avro | {"fields": fields} if 3 * len(fields) <= len(avro["fields"]) else None


def _blocks(stream: Any, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Each block's start, the start of its content, its end and its rows, without reading it."""
    while (start := stream.tell()) < stop:
        rows, size = (int(fastavro.schemaless_reader(stream, "long")) for _ in range(2))  # type: ignore[arg-type]
        if min(rows, size) < 0 or (end := stream.tell() + size + _SYNC) > stop:
            raise EOFError("a block runs past the end of the file")
        yield start, stream.tell(), end, rows
        stream.seek(end)


def _content(stream: Any, start: int, end: int, header: _Header, place: str) -> Iterator[bytes]:
    """A block's encoded records, in pieces."""
    stop = end - _SYNC
    stream.seek(start)
    if header.codec == "null":
        yield from (stream.read(min(blocks.PIECE, stop - at)) for at in range(start, stop, blocks.PIECE))
    elif header.codec == "lz4":  # Only fastavro writes it, with the size first.
        size = int.from_bytes(stream.read(4), "little")
        yield blocks.whole(stream.read(stop - start - 4), size, "lz4_raw", place)
    elif header.codec == "snappy":
        (content,) = blocks.decompressed(stream.read(stop - start - 4), "snappy", place)
        if zlib.crc32(content) != int.from_bytes(stream.read(4)):
            raise OSError("a block fails its checksum")
        yield content
    else:
        yield from blocks.decompressed(stream.read(stop - start), _CODECS[header.codec], place)
    if stream.read(_SYNC) != header.sync:
        raise OSError("a block does not end in the file's marker")


class _Decoder:
    """A record makes many Python objects, so only about `blocks.PIECE` bytes of them are decoded at a time."""

    def __init__(self, avro: dict[str, Any], kind: pa.StructType) -> None:
        self._kind, schemas = kind, (avro, _reader_schema(avro, kind.names))
        self._one: Any = [each and fastavro.parse_schema(each) for each in schemas]
        self._many: Any = [each and fastavro.parse_schema(_array_of(each)) for each in schemas]

    def batches(self, content: Iterator[bytes], rows: int, path: str, first_row: int) -> Iterator[pa.RecordBatch]:
        top = list(itertools.islice(content, _HELD_PIECES))
        if len(top) < _HELD_PIECES and sum(map(len, top)) <= blocks.PIECE:
            yield self._batch(self._all_records(top, rows))
            return
        pieces, records, start = blocks.Pieces(itertools.chain(top, content)), [], 0
        stream: Any = pieces if len(top) == _HELD_PIECES else io.BytesIO(b"".join(top))
        for row in range(rows):
            pieces.limit = stream.tell() + _MAX_ROW_BYTES
            try:
                records.append(fastavro.schemaless_reader(stream, *self._one))
            except OverflowError:
                raise row_too_large(f"{path}, row {first_row + row + 1}", _MAX_ROW_BYTES) from None
            if row == rows - 1 and stream.read(1):
                raise OSError(_NOT_FILLED)
            if row == rows - 1 or stream.tell() - start >= blocks.PIECE:
                yield self._batch(records)
                records, start = [], stream.tell()

    def _all_records(self, content: list[bytes], rows: int) -> list[Any]:
        """A count, the records and a zero are an array, which one call decodes."""
        array = io.BytesIO()
        fastavro.schemaless_writer(array, "long", rows)
        array.writelines([*content, b"\0"])
        array.seek(0)
        decoded: Any = fastavro.schemaless_reader(array, *self._many)
        if len(decoded["rows"]) != rows or (rows and array.read(1)):
            raise OSError(_NOT_FILLED)
        return decoded["rows"]

    def _batch(self, records: list[Any]) -> pa.RecordBatch:
        return pa.RecordBatch.from_struct_array(pa.array(records, self._kind))


def _array_of(record: dict[str, Any]) -> dict[str, Any]:
    rows = {"name": "rows", "type": {"type": "array", "items": record}}
    return {"type": "record", "name": "RecprepBlock", "fields": [rows]}


class AvroSource(TableSource):
    holds_gil = True

    def schema(self, file: InputFile) -> pa.Schema:
        with open_input(file.path) as stream, _noting([]):
            return _read_header(file, stream, self.fields).schema
        return pa.schema([])

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        pieces, row = [Piece(file)], 0
        with open_input(file.path) as stream, _noting([]):  # The last piece's reader reports damage.
            _read_header(file, stream)
            for start, _, _, rows in _blocks(stream, file.size):
                if row and start - pieces[-1].start >= size:
                    pieces[-1:] = pieces[-1]._replace(stop=start), Piece(file, start, None, row)
                row += rows
        return pieces

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        file, row, failures, end = piece.file, piece.first_row, list[Exception](), piece.start
        with open_input(file.path) as stream:
            with _noting(failures):
                header = _read_header(file, stream, [*self.fields, *self.skipped])
                wanted = {route[0] for route in matcher.match(file, header.schema).values()}
                kind = pa.struct([each for each in header.schema if each.name in wanted] or [header.schema.field(0)])
                if header.codec not in ("null", *_CODECS):
                    raise DataError(
                        f"{file.path}: its codec {header.codec[:40]!r} is not one of Avro's. Save it with another"
                    )
                decoder = _Decoder(header.avro, kind)
                stream.seek(max(piece.start, stream.tell()))
                for start, body, end, rows in _blocks(stream, piece.stop or file.size):
                    spoilt, block_end = list[Exception](), row + rows
                    with _noting(spoilt):
                        content = _content(stream, body, end, header, f"{file.path}, row {row + 1} or later")
                        for batch in decoder.batches(content, rows, file.path, row) if rows else ():
                            yield Part(batch, row, (end - start) * len(batch) // rows)
                            row += len(batch)
                    if spoilt:
                        yield damage(file, f"row {row + 1}", spoilt[0], block_end - row)
                    row = block_end
            for error in failures:
                yield damage(file, f"row {row + 1}", error, row * (file.size - end) // max(end, 1) if row else None)


@contextlib.contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    """Damage shows as almost any exception, from fastavro or from one of its codecs."""
    try:
        yield
    except Exception as error:
        require_damage(error)
        failures.append(error)
