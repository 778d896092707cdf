"""CSV, TSV and Hive's text tables."""

import abc
import codecs
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow.compute as pc

from recprep.pipelines.sources.base import InputFile, Origins, TableChunk
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.conform import Entries, conform_all
from recprep.pipelines.sources.files.partitions import partitions
from recprep.pipelines.sources.files.required import require_columns
from recprep.pipelines.sources.text.rows import MAX_TITLE_ROWS, Dialect, Rows, first_row, top_rows
from recprep.pipelines.sources.text.scan import SPACE, separator_bytes
from recprep.pipelines.sources.text.sniffing import find_separator
from recprep.pipelines.sources.text.source import TextSource
from recprep.pipelines.sources.text.splitting import (
    MAX_COLUMNS,
    STRAY_QUOTE,
    column_names,
    misshapen,
    split_line,
    split_rows,
)
from recprep.schemas.errors import BadRow, ConfigError, DataError
from recprep.schemas.features import Field
from recprep.schemas.formats import WHITESPACE
from recprep.schemas.inputs import Table
from recprep.transforms.core.coded import decoded

ESCAPED_QUOTE = BadRow("escaped quote", None, "a quote has a backslash before it, as Spark writes; set `escape: '\\'`")
_HEADER_AGAIN = BadRow("repeated header", None, "this is the header again, as appending to a file leaves it; delete it")


class DelimitedSource(TextSource):
    """Rows of cells. A subclass says which cell holds which field."""

    @abc.abstractmethod
    def layout(self, file: InputFile, first: bytes) -> np.ndarray:
        """For each cell of a row in a file with this first row, its slot in `parse`'s spans, or -1."""

    def own_names(self, rows: Rows, file: int) -> Collection[str]:
        slots = self.layout(rows.origins.files[file], rows.first_rows[file])
        return [name for slot, name in enumerate(self.fields) if slot in slots]

    def split(self, rows: Rows, separator: str, quoting: int, slots: int) -> tuple[np.ndarray, dict[int, BadRow]]:
        """The spans of the wanted cells, `[slots, rows and some padding, 2]`, and the rows of the wrong shape."""
        # Columns that lie a power of two apart would share a few lines of the CPU's cache.
        spans = np.zeros((slots, len(rows.cells) | 8, 2), np.int32)
        starts = np.flatnonzero(np.diff(rows.origins.file, prepend=-1))
        runs: list[tuple[int, np.ndarray]] = []
        last = None
        for number, start in zip(rows.origins.file[starts].tolist(), starts.tolist(), strict=True):
            file, first = rows.origins.files[number], rows.first_rows[number]
            shape = first if self.dialect.header else len(split_line(first, separator, quoting)), *partitions(file)
            if shape != last:
                runs.append((start, self.layout(file, first)))
                last = shape
        bad_rows: dict[int, BadRow] = {}
        for (start, layout), stop in zip(runs, [*(start for start, _ in runs[1:]), len(rows.cells)], strict=False):
            part = Cells(rows.cells.buffer, rows.cells.spans[start:stop])
            counts = split_rows(part, separator, quoting, layout, spans, start)
            bad_rows |= {start + row: bad for row, bad in misshapen(counts, len(layout), separator).items()}
        return spans, bad_rows

    def entries(self, rows: Rows, spans: np.ndarray) -> dict[str, Entries]:
        return {
            name: Entries(Cells(rows.cells.buffer, spans[slot, : len(rows.cells)]))
            for slot, name in enumerate(self.fields)
        }

    def slots(self, names: Sequence[str]) -> np.ndarray:
        wanted = {name: slot for slot, name in enumerate(self.fields)}
        return np.array([wanted.get(name, -1) for name in names], np.int64)

    @functools.cached_property
    def declared(self) -> list[str]:
        """The names of the columns of a file without a header."""
        if self.config.input_fields is None:
            raise ConfigError("input_fields: list every column in order, since these files do not name theirs")
        return [field.name for field in self.config.declared_fields()]


class CsvSource(DelimitedSource):
    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        if not config.separator:
            separator = find_separator(config, files, cls(config, fields)._fit)
            config = config.model_copy(update={"separator": separator})
        return cls(config, fields)

    def _fit(self, top: list[bytes], separator: str) -> int:
        if not self.dialect.header:
            return len(self._names(top[0], separator)) == len(self.declared)
        rows = [self._names(row, separator) for row in top]
        if separator == WHITESPACE:
            # The cell `item 7` is a row, and not the columns `item` and `7`.
            rows = [names for names in rows if not (self._has_one_name(names) and any(map(str.isdigit, names)))]
        return max(len(self.fields.keys() & names) for names in rows) if rows else -1

    def _has_one_name(self, names: Sequence[str]) -> bool:
        return len(self._known.intersection(names)) == 1

    @property
    def separator(self) -> str:
        return self.config.separator or ","

    @property
    def quoting(self) -> int:
        return 0 if self.config.quoting is False else ord(self.config.escape or '"')

    @property
    def dialect(self) -> Dialect:
        header = self.config.with_header is not False
        return super().dialect._replace(
            header=header,
            quoted_by=self.separator * bool(self.quoting),
            escape=self.quoting,
            # Spreadsheets save an empty row as its separators.
            filler=SPACE if self.separator < "\t" else int(separator_bytes(self.separator)[0]),
            title_rows=self._title_rows if header else None,
        )

    def _title_rows(self, file: InputFile, first: bytes) -> int:
        """The header is the row at the top that names the most fields."""
        if self.fields.keys() <= {*self._names(first, self.separator), *partitions(file)}:
            return 0
        top = top_rows(file, self.dialect._replace(header=False, title_rows=None), MAX_TITLE_ROWS + 1)
        rows = [self._names(row, self.separator) for row in top]
        scores = [(len(self.fields.keys() & names), sum(map(bool, names))) for names in rows]
        titles = scores.index(max(scores)) if max(scores)[0] else 0
        if titles == len(top) - 1 and any(rows[titles]):
            # Only rows have their header checked, and none follows. A line that is no header would be lost.
            self.layout(file, top[titles])
        return titles

    def names(self, file: InputFile) -> list[str]:
        first = first_row(file, self.dialect) if self.dialect.header else None
        return self._names(first, self.separator) if first else []

    def _names(self, row: bytes, separator: str) -> list[str]:
        """An undeclared column that differs only in case from a field that the row lacks takes the field's name."""
        names = column_names(row, separator, self.quoting)
        if not (lacking := {name.casefold(): name for name in sorted(self.fields.keys() - set(names))}):
            return names
        return [name if name in self._known else lacking.get(name.casefold(), name) for name in names]

    @functools.cached_property
    def _known(self) -> set[str]:
        return {*self.fields, *(field.name for field in self.config.declared_fields())}

    def parse(self, rows: Rows) -> tuple[dict[str, Entries], dict[int, BadRow]]:
        headers = self._repeated_headers(rows)
        spans, bad_rows = self.split(rows, self.separator, self.quoting, len(self.fields))
        strays = [row for row, bad in bad_rows.items() if bad == STRAY_QUOTE and not self.config.escape]
        escaped = {row: ESCAPED_QUOTE for row in strays if b'\\"' in rows.cells.text(row)}
        return self.entries(rows, spans), bad_rows | escaped | headers

    def _repeated_headers(self, rows: Rows) -> dict[int, BadRow]:
        found, (starts, stops) = [], rows.cells.spans.T
        headers = set(rows.first_rows.values()) if self.dialect.header else set()
        for header in headers | {codecs.BOM_UTF8 + header for header in headers}:
            alike = np.flatnonzero(stops - starts == len(header))
            if len(alike) and len(split_line(header.removeprefix(codecs.BOM_UTF8), self.separator, self.quoting)) > 1:
                found += alike[np.asarray(pc.equal(rows.cells.take(alike).to_arrow(), header))].tolist()
        return dict.fromkeys(found, _HEADER_AGAIN)

    def chunk(self, rows: Rows) -> TableChunk:
        chunk = super().chunk(rows)
        if self.config.quoting is None and len(chunk):
            self._refuse_swallowed(rows)
        return chunk

    def _refuse_swallowed(self, rows: Rows) -> None:
        """Two stray quotes make one cell of all the rows between them, and that is valid CSV."""
        origins = rows.origins
        followed = (np.diff(origins.place) == 1) & (np.diff(origins.file) == 0)
        suspects = np.append(np.flatnonzero(~followed), len(followed))
        parts, outer = rows.cells.take(suspects).split("\n")
        lines, inner = parts.split("\r")
        filled = np.flatnonzero(~lines.missing())
        if len(filled) <= len(suspects):
            return
        row_of = suspects.repeat(np.diff(inner[outer]))[filled]
        where = Origins(origins.files, origins.file[row_of], row_of, row_of, origins.unit)
        spans, bad_rows = self.split(
            replace(rows, cells=lines.take(filled), origins=where), self.separator, False, len(self.fields)
        )
        # Prose may have the right number of commas, but hardly with numbers in the right places.
        numeric = {name: field for name, field in self.fields.items() if field.dtype != "bytes"}
        entries = self.entries(replace(rows, cells=lines.take(filled)), spans)
        columns, wrong = conform_all(entries, numeric, self.config.null_values)
        whole = np.full(len(filled), not numeric)
        for column in columns.values():
            whole |= np.asarray(decoded(column).is_valid())
        whole[[*bad_rows, *wrong]] = False
        counts, wholes = np.bincount(row_of), np.bincount(row_of, whole)
        for row in np.flatnonzero((wholes >= (2 if numeric else 4)) & (wholes >= 0.75 * counts))[:1]:
            raise DataError(
                f"{origins.describe(row)}: a double quote makes one cell of {counts[row]:,} lines that look like whole "
                "rows. Delete or double the quote. Only if no cell of these files is quoted, set `quoting: false`; "
                "only if it really is one cell, set `quoting: true`."
            )

    def layout(self, file: InputFile, first: bytes) -> np.ndarray:
        names = self._names(first, self.separator)
        if not self.dialect.header:
            if list(map(str.casefold, names)) == list(map(str.casefold, self.declared)):
                raise DataError(f"{file.path}: its first line is a header; set `with_header: true`")
            folders = partitions(file) if len(names) != len(self.declared) else {}
            return self.slots([name for name in self.declared if name not in folders])
        if len(names) >= MAX_COLUMNS:
            raise DataError(f"{file.path}: the header has more columns than the limit of {MAX_COLUMNS - 1:,}")
        found = self.fields.keys() & names
        hint = (
            f" The header was read as {first[:60].decode(errors='replace')!r}, split by {self.separator!r}; "
            "check `separator`, `with_header` and `encoding`."
        )
        require_columns(file, self.fields, found, names, "" if found and "\ufffd" not in "".join(names) else hint)
        slots = self.slots(names)
        if np.count_nonzero(slots >= 0) > len(found):
            twice = next(name for name in names if name in found and names.count(name) > 1)
            raise DataError(f"{file.path}: the header has two columns named {twice!r}; rename one")
        return slots
