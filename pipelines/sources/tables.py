"""The base of the formats that a library decodes to Arrow."""

import abc
import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import CHUNK_BYTES, Chunk, InputFile, Origins, Piece, Source, TableChunk
from recprep.pipelines.sources.columns.conform import Entries, conform, conform_all
from recprep.pipelines.sources.columns.nested import Route, find_routes, follow, leaves
from recprep.pipelines.sources.columns.values import WrongType
from recprep.pipelines.sources.files.faults import require_damage, watched
from recprep.pipelines.sources.files.listed import open_as_listed
from recprep.pipelines.sources.files.partitions import fill_from_folders
from recprep.pipelines.sources.files.required import require_columns
from recprep.pipelines.sources.sizes.arrays import BatchCutter
from recprep.schemas.errors import DataError
from recprep.schemas.features import Field
from recprep.schemas.manifest import UnreadRest

_SMALL_FILE = 1 << 20
_ENOUGH_CODED_ROWS = 16_384
"""Merging two batches' dictionaries would take longer than a chunk of so many rows saves."""
_BYTES_A_ROW = 100  # A first guess, until the job knows what the sound files hold.


class Part(NamedTuple):
    """Consecutive rows of one file, in the file's own types."""

    batch: pa.RecordBatch
    first_row: int
    input_bytes: int


@contextlib.contextmanager
def open_file(file: InputFile) -> Iterator[Any]:
    """A file for Arrow's readers. A small one is fetched whole, which saves a round trip for each of its parts."""
    with watched(open_as_listed(file), file.path) as stored:
        yield pa.BufferReader(stored.read()) if file.size <= _SMALL_FILE else pa.PythonFile(stored, "r")


def damage(file: InputFile, place: str, error: Exception, rows: int | None) -> UnreadRest:
    """The `rows` that `error` hides, or with None all the file's. An error that is no damage is raised."""
    require_damage(error)
    reason = f"{place}: the file is damaged or cut short ({str(error).strip()[:200]})"
    if rows is None:
        return UnreadRest(path=file.path, reason=reason, estimated_rows=file.size // _BYTES_A_ROW + 1, bytes=file.size)
    return UnreadRest(path=file.path, reason=reason, estimated_rows=max(rows, 1))


def require_format(file: InputFile, head: bytes, expected: str, *magics: bytes) -> None:
    """A file that begins with zeros, as one may after a crash, is damaged and not of another format."""
    if any(head) and not head.startswith(tuple(magic[: file.size] for magic in magics)):
        raise DataError(f"{file.path}: this is not {expected}; leave it out of the inputs, or correct input_type")


def column_names(schema: pa.Schema) -> list[str]:
    return [name for name, _, _ in leaves(pa.struct(schema))]


def match_schema(file: InputFile, schema: pa.Schema, fields: Mapping[str, Field]) -> dict[str, Route]:
    """The route to each field that a file has. Refuses a file that does not fit."""
    path, routes = file.path, find_routes(schema, list(fields))
    if len(routes) < len(fields):
        require_columns(file, fields, routes, column_names(schema))
    accepted = set()
    for name, route in routes.items():
        if len(schema.get_all_field_indices(route[0])) > 1:
            raise DataError(f"{path}: two columns are named {route[0]!r}; rename one")
        alike = schema.field(route[0]).type, route[1:], fields[name].dtype, fields[name].length, fields[name].clock
        if alike in accepted:
            continue
        accepted.add(alike)
        stored, splits, _ = follow(pa.nulls(0, schema.field(route[0]).type), route[1:])
        try:
            conform(Entries(stored), fields[name])
        except WrongType:
            remedy = _remedy(name, stored, splits is not None)
            raise DataError(
                f"{path}: column {name!r} holds {stored.type}, which cannot be read as {fields[name].dtype}. {remedy}"
            ) from None
    return routes


def _remedy(name: str, stored: pa.Array, is_list: bool) -> str:
    """For a column whose type its field cannot take."""
    for leaf, _, in_list in leaves(stored.type, f"{name}."):
        if leaf != name:
            return f"Name what is in it, such as {leaf!r}{', with `input_dim: -1`' if is_list or in_list else ''}."
    if pa.types.is_timestamp(stored.type) or pa.types.is_date(stored.type):
        return "Declare `input_type: TIME` for it."
    with contextlib.suppress(WrongType):
        conform(Entries(stored), Field(name, "int64"))
        return "Declare `input_type: INT64` for it."
    return "Save it as numbers or text."


def table_entries(
    batch: pa.RecordBatch, routes: Mapping[str, Route], fields: Mapping[str, Field], origins: Origins
) -> dict[str, Entries]:
    entries = dict.fromkeys(fields, Entries(pa.nulls(len(batch))))
    for name, route in routes.items():
        try:
            entries[name] = follow(batch[route[0]], route[1:], keep_codes=True)
        except ValueError as error:
            raise DataError(f"{origins.describe(0)} or later, column {name!r}: {error}") from None
    return entries


class Matcher:
    """`match_schema` for one reader, which is quick for a file like the one before it.

    A file must fit the `skipped` fields too, but they get no route.
    """

    def __init__(self, fields: Mapping[str, Field], skipped: Mapping[str, Field] | None = None) -> None:
        self._wanted, self._fields = fields, {**fields, **(skipped or {})}
        self._schema: pa.Schema | None = None
        self._found: Collection[str] = ()
        self.routes: dict[str, Route] = {}

    def match(self, file: InputFile, schema: pa.Schema) -> dict[str, Route]:
        if self._schema is None or not schema.equals(self._schema):
            routes = match_schema(file, schema, self._fields)
            self._schema, self._found = schema, routes.keys()
            self.routes = {name: route for name, route in routes.items() if name in self._wanted}
        elif len(self._found) < len(self._fields):
            require_columns(file, self._fields, self._found, schema.names)
        return self.routes


@dataclass(frozen=True)
class TableSource(Source):
    skipped: Mapping[str, Field] = field(default_factory=dict, kw_only=True)
    """The plan's other fields, which this pass does not decode."""

    def at_least(self, fields: Mapping[str, Field]) -> Self:
        """Where bad rows are set aside, every field is read, since any may be what makes a row bad."""
        if self.tolerant:
            return self
        skipped = {name: each for name, each in self.fields.items() if name not in fields}
        return replace(self, fields=fields, skipped=skipped)

    @property
    def is_costly(self) -> bool:
        return self.holds_gil

    @property
    def most_rows(self) -> int:
        """Decoding a table takes so little that each chunk's fixed cost counts."""
        return 2 * super().most_rows

    def schema(self, file: InputFile) -> pa.Schema:
        """A file's columns; none if it is damaged, or if its format fixes them."""
        return pa.schema([])

    def names(self, file: InputFile) -> list[str]:
        return column_names(self.schema(file))

    @abc.abstractmethod
    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        """The piece's rows, once `matcher` has accepted the file's schema."""

    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        files, matcher, most = [piece.file for piece in pieces], Matcher(self.fields, self.skipped), self.chunk_rows
        waiting: list[tuple[int, Part]] = []
        unread: list[UnreadRest] = []
        routes: dict[str, Route] = {}
        cutter, rows, size = BatchCutter(most), 0, 0
        for index, piece in enumerate(pieces):
            for part in self.parts(piece, matcher) if piece.file.size else ():
                if isinstance(part, UnreadRest):
                    unread.append(part)
                    continue
                for start, batch, decoded_bytes in cutter.cut(part.batch, piece.file.path, part.first_row):
                    is_full = rows + len(batch) > most or size + decoded_bytes > CHUNK_BYTES
                    is_full |= rows >= _ENOUGH_CODED_ROWS and cutter.has_dictionaries
                    alike = matcher.routes is routes and waiting and batch.schema.equals(waiting[0][1].batch.schema)
                    if waiting and (is_full or not alike):
                        yield self._chunk(files, waiting, routes, unread)
                        waiting, unread, rows, size = [], [], 0, 0
                    share = part.input_bytes * len(batch) // len(part.batch)
                    waiting.append((index, Part(batch, part.first_row + start, share)))
                    routes, rows = matcher.routes, rows + len(batch)
                    size += decoded_bytes
        if waiting or unread:
            yield self._chunk(files, waiting, routes if waiting else {}, unread)

    def _chunk(
        self,
        files: list[InputFile],
        waiting: list[tuple[int, Part]],
        routes: dict[str, Route],
        unread: list[UnreadRest],
    ) -> TableChunk:
        batches = [part.batch for _, part in waiting] or [pa.record_batch({})]
        batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        runs = [(index, part.first_row, len(part.batch)) for index, part in waiting]
        indices, firsts, sizes = np.array(runs, np.int64).reshape(-1, 3).T
        ordinals = (firsts - np.cumsum(sizes) + sizes).repeat(sizes) + np.arange(sizes.sum())
        origins = Origins(files, indices.repeat(sizes), ordinals, ordinals + 1, "row")
        entries = table_entries(batch, routes, self.fields, origins)
        columns, bad_rows = conform_all(entries, self.fields, self.config.null_values)
        input_bytes = sum(part.input_bytes for _, part in waiting)
        return fill_from_folders(
            TableChunk(origins, input_bytes, columns, bad_rows=bad_rows, unread=unread), self.fields, lambda _: routes
        )


def cut_evenly(file: InputFile, rows: int, size: int) -> list[Piece]:
    """Pieces, counted in rows, of a file in which any row can be reached directly."""
    step = max(1, rows * size // max(file.size, 1))
    return [Piece(file, start, min(start + step, rows), start) for start in range(0, rows, step)] or [Piece(file)]
