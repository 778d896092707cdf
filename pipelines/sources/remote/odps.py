"""MaxCompute tables, through the tunnel. A download session fixes a partition's rows, and workers read ranges of it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.sources.base import Chunk, InputFile, Piece
from recprep.pipelines.sources.catalogs.source import Wanted, table_fields
from recprep.pipelines.sources.columns.values import as_cells
from recprep.pipelines.sources.compat.rtp import RtpSource
from recprep.pipelines.sources.extras import client
from recprep.pipelines.sources.remote.odps_client import DownloadSessions, asking, open_table, spec_of, stored_parts
from recprep.pipelines.sources.remote.ranges import BYTES_A_ROW
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, cut_evenly
from recprep.pipelines.sources.text.rows import Rows
from recprep.schemas.errors import DataError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table

_OUTER = "\x1f"


def list_table(url: str, config: Table, wanted: Wanted) -> list[InputFile]:
    """It opens no session, since those are rationed, and since a rerun must find the same list."""
    top, files = "/".join(url.split("/")[:5]), []
    named = dict(re.findall(r"[/,](\w+)=([^/,]+)", url))
    with asking(top) as sdk:
        for values, size, version in stored_parts(open_table(sdk, url)[0]):
            if named.items() <= values.items() and wanted(values):
                key = "".join(f"{name}={value}/" for name, value in values.items())
                path = f"{top}/{key}".rstrip("/")
                about = {"source": "odps", "table": path, "version": version, "values": json.dumps(values)}
                files.append(InputFile(path, size, 0, f"{key}rows", None, path, **about))
    # Only the tunnel's count is trusted to say that a partition has no rows.
    sessions = DownloadSessions(files)
    files = [file if file.size > 0 else file._replace(size=sessions.of(file).rows * BYTES_A_ROW) for file in files]
    return [file for file in files if file.size]


@dataclass(frozen=True)
class OdpsSource(TableSource):
    table_schema: pa.Schema
    packed: RtpSource | None
    """For EasyRec's RTP form, in which `fields` are the outer columns."""
    sessions: DownloadSessions

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        with asking(files[0].table) as sdk:
            stored = open_table(sdk, files[0].table)[0].table_schema
            convert = client("odps.tunnel.io.types", "odps").odps_type_to_arrow_type
            schema = pa.schema((column.name, convert(column.type)) for column in stored.columns)
        packed = None
        if config.input_type == "rtp":
            outer = config.selected_cols or [column.name for column in stored.simple_columns]
            update = {"rtp_separator": _OUTER, "selected_cols": None, "with_header": False}
            packed = RtpSource(config.model_copy(update=update), fields)
            fields = {name: Field(name, "bytes") for name in outer}
        return cls(config, table_fields(files[0], schema, fields), schema, packed, DownloadSessions(files))

    def schema(self, file: InputFile) -> pa.Schema:
        return self.table_schema

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        return cut_evenly(file, self.sessions.of(file).rows, size)

    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        for chunk in super().read(pieces):
            if self.packed:
                between, names = pa.scalar(_OUTER.encode(), pa.large_binary()), list(self.fields)
                lines = pc.binary_join_element_wise(*chunk.load(names).values(), between, null_handling="replace")
                shapes = dict.fromkeys(range(len(pieces)), _OUTER.encode() * (len(names) - 1))
                chunk = self.packed.chunk(Rows(as_cells(lines), chunk.origins, shapes, chunk.input_bytes, []))
            yield chunk

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part]:
        file, values, download = piece.file, json.loads(piece.file.values), self.sessions.of(piece.file)
        if not (rows := range(download.rows)[piece.start : piece.stop]):
            return
        stored = pa.schema(column for column in self.table_schema if column.name not in values)
        if self.packed:  # A label may be of any type, and all become text.
            stored = pa.schema((name, pa.large_string()) for name in stored.names)
        wanted = {route[0] for route in matcher.match(file, stored).values()}
        columns = [name for name in stored.names if name in wanted] or stored.names[:1]
        with asking(file.path) as sdk:
            table, tunnel = open_table(sdk, file.table)
            session = tunnel.create_download_session(table, partition_spec=spec_of(values), download_id=download.id)
            reader = session.open_arrow_reader(rows.start, len(rows), columns=columns)
        with reader:
            row = rows.start
            while row < rows.stop:
                with asking(file.path):
                    batch = reader.read_next_batch()
                if batch is None:
                    raise DataError(f"{file.path}: the tunnel ended at row {row:,} of {rows.stop:,}. Run the job again")
                batch = batch.cast(pa.schema(map(stored.field, columns))) if self.packed else batch
                yield Part(batch, row, len(batch) * file.size // download.rows)
                row += len(batch)
