"""The base of the formats with a row a line."""

import abc
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import Chunk, InputFile, Piece, Source, TableChunk
from recprep.pipelines.sources.columns.conform import Entries, conform_all
from recprep.pipelines.sources.files.partitions import fill_from_folders
from recprep.pipelines.sources.files.required import refuse_misspelt
from recprep.pipelines.sources.text.cutting import cut_rows
from recprep.pipelines.sources.text.rows import Dialect, Rows, read_rows
from recprep.pipelines.sources.text.streams import decompressing
from recprep.schemas.errors import BadRow
from recprep.schemas.formats import BINARY
from recprep.transforms.core.coded import AnyColumn, Coded, decoded

WRONG_ENCODING = "wrong encoding"
HEAD_ROWS = 200
"""The rows that tell which names a file without a header has."""


class TextSource(Source):
    @property
    def dialect(self) -> Dialect:
        return Dialect(self.config.encoding, self.config.skip_rows)

    @abc.abstractmethod
    def parse(self, rows: Rows) -> tuple[dict[str, Entries], dict[int, BadRow]]:
        """Each field's cells, and the rows that are malformed."""

    def own_names(self, rows: Rows, file: int) -> Collection[str]:
        """The columns that one of the rows' files has, and that no folder may therefore fill."""
        return self.names(rows.origins.files[file])

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        return cut_rows(file, self.dialect, size)

    def worth_copying(self, stored: io.BufferedIOBase) -> Any:
        return decompressing(stored) if self.config.encoding in ("utf-8", BINARY) else stored

    def read(self, pieces: Sequence[Piece]) -> Iterator[Chunk]:
        for rows in read_rows(pieces, self.dialect, self.chunk_rows, self.tolerant):
            yield self.chunk(rows) if self.has_schema else refuse_misspelt(self, self.chunk(rows))

    def chunk(self, rows: Rows) -> TableChunk:
        entries, malformed = self.parse(rows)
        columns, bad_rows = conform_all(entries, self.fields, self.config.null_values)
        if self.config.encoding != BINARY:
            texts = {name: columns[name] for name, field in self.fields.items() if field.dtype == "bytes"}
            bad_rows = _wrongly_encoded(texts, self.config.encoding) | bad_rows
        chunk = TableChunk(rows.origins, rows.input_bytes, columns, bad_rows=bad_rows | malformed, unread=rows.unread)
        return fill_from_folders(chunk, self.fields, lambda file: self.own_names(rows, file))


def _wrongly_encoded(columns: Mapping[str, AnyColumn], encoding: str) -> dict[int, BadRow]:
    detail = (
        f"the text is not in the stated `encoding`, {encoding}. State the files' own, such as cp1252 or utf-8, and if "
        "they differ, convert them to one. For bytes that are no text, set `encoding: binary`"
    )
    bad_rows: dict[int, BadRow] = {}
    for name, column in columns.items():
        values = column.values if isinstance(column, Coded) else column
        values = values.flatten() if pa.types.is_nested(values.type) else values
        if np.frombuffer(values.buffers()[2] or b"", np.uint8).max(initial=0) < 0x80:
            continue
        try:
            values.cast(pa.large_string())
        except pa.ArrowInvalid:
            for row, value in enumerate(decoded(column).to_pylist()):
                text = b" ".join(filter(None, value if isinstance(value, list) else [value]))
                if text.decode(errors="ignore").encode() != text:
                    bad_rows.setdefault(row, BadRow(WRONG_ENCODING, name, detail))
    return bad_rows
