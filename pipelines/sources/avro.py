"""Avro container files. A piece is a range of bytes that holds whole blocks."""

import contextlib
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.detect import AVRO
from recprep.pipelines.sources.extras import missing_extra
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, damage
from recprep.schemas.errors import DataError, RecprepError
from recprep.schemas.manifest import UnreadRest

_SYNC = 16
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
    if stream.read(len(AVRO)) != AVRO[: file.size]:
        raise DataError(f"{file.path}: this is not an Avro file; leave it out of the inputs")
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


def _blocks(stream: Any, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each block's start, end and rows, without reading it."""
    while (start := stream.tell()) < stop:
        rows, size = (int(fastavro.schemaless_reader(stream, "long")) for _ in range(2))  # type: ignore[arg-type]
        if min(rows, size) < 0 or (end := stream.tell() + size + _SYNC) > stop:
            raise EOFError("a block runs past the end of the file")
        yield start, end, rows
        stream.seek(end)


class AvroSource(TableSource):
    holds_gil = True

    def schema(self, file: InputFile) -> pa.Schema:
        with storage.open_read(file.path) as stream, _noting([]):
            return _read_header(file, stream, self.fields).schema
        return pa.schema([])

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        pieces, row = [Piece(file)], 0
        with storage.open_read(file.path) as stream, _noting([]):  # The last piece's reader reports damage.
            _read_header(file, stream)
            for start, _, rows in _blocks(stream, file.size):
                if row and start - pieces[-1].start >= size:
                    pieces[-1:] = pieces[-1]._replace(stop=start), Piece(file, start, None, row)
                row += rows
        return pieces

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        file, row, failures, end = piece.file, piece.first_row, list[Exception](), piece.start
        with storage.open_read(file.path) as stream:
            with _noting(failures):
                header = _read_header(file, stream, self.fields)
                wanted = {route[0] for route in matcher.match(file, header.schema).values()}
                kind = pa.struct([each for each in header.schema if each.name in wanted] or [header.schema.field(0)])
                # A block behind a header of its own is a whole file, so damage in it spoils no other.
                top = io.BytesIO()
                fastavro.writer(top, header.avro, [], header.codec, sync_marker=header.sync)
                needed = _reader_schema(header.avro, [each.name for each in kind])
                stream.seek(max(piece.start, stream.tell()))
                for start, end, rows in _blocks(stream, piece.stop or file.size):
                    stream.seek(start)
                    spoilt: list[Exception] = []
                    with _noting(spoilt):
                        records = list(fastavro.reader(io.BytesIO(top.getvalue() + stream.read(end - start)), needed))
                        batch = pa.RecordBatch.from_struct_array(pa.array(records, kind))
                    yield damage(file, f"row {row + 1}", spoilt[0], rows) if spoilt else Part(batch, row, end - start)
                    row += rows
            for error in failures:
                yield damage(file, f"row {row + 1}", error, row * (file.size - end) // max(end, 1))


@contextlib.contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    """Damage shows as almost any exception, from fastavro or from one of its codecs."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RecprepError) or getattr(error, "errno", None):
            raise
        if "you need to install" in str(error):
            raise missing_extra("avro", error) from None
        failures.append(error)
