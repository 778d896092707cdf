"""Reads the files of a table under the table's own column names."""

import abc
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.catalogs.members import as_in_table, stored_route
from recprep.pipelines.sources.columns.nested import Route, find_routes
from recprep.pipelines.sources.files.required import require_columns
from recprep.pipelines.sources.tables import Matcher, Part, TableSource, column_names
from recprep.schemas.features import Field
from recprep.schemas.manifest import UnreadRest

Values = Mapping[str, str | None]
"""A partition's values, as text."""
Wanted = Callable[[Values], bool]


def table_file(path: str, size: int, folders: Values, values: Values, **table: str) -> InputFile:
    """A data file that never changes. Its key is the path that Hive would give it."""
    key = "".join(f"{name}={quote(str(value), ' :')}/" for name, value in folders.items())
    return InputFile(path, size, 0, key + path.rpartition("/")[2], values=json.dumps(values), **table)


def table_fields(file: InputFile, schema: pa.Schema, fields: Mapping[str, Field]) -> dict[str, Field]:
    """The table must have each field. Its older files need not, since columns are added."""
    required = {name: replace(field, default=None) for name, field in fields.items()}
    table = file._replace(path=file.table, values="{}", source="")
    require_columns(table, required, find_routes(schema, list(fields)), column_names(schema))
    return {name: replace(field, optional=True) for name, field in fields.items()}


@dataclass(frozen=True)
class CatalogSource(TableSource):
    stored: TableSource
    """The format of the files."""
    table_schema: pa.Schema

    @abc.abstractmethod
    def current_names(self, schema: pa.Schema) -> list[str | None]:
        """What the table now calls each column of a file, if it still has it."""

    def spelling(self, member: str) -> str:
        """What the table's name for a member of a struct has in common with any file's."""
        return member.casefold()

    @property
    def holds_gil(self) -> bool:
        return self.stored.holds_gil

    def schema(self, file: InputFile) -> pa.Schema:
        return self.table_schema

    def cut(self, file: InputFile, size: int) -> Sequence[Piece]:
        return self.stored.cut(file, size)

    def parts(self, piece: Piece, matcher: Matcher) -> Iterator[Part | UnreadRest]:
        renaming: Any = _Renaming(self, matcher)
        for part in self.stored.parts(piece, renaming):
            if isinstance(part, Part):
                current = renaming.current(part.batch.schema)
                columns = [
                    column if column.type == kind else column.view(kind)
                    for column, kind in zip(part.batch.columns, current.types, strict=True)
                ]
                if columns:  # A batch that is made of none has no rows.
                    part = part._replace(batch=pa.record_batch(columns, current))
            yield part


class _Renaming:
    """Stands in for a `Matcher`: it matches by the table's names, and answers in the file's."""

    def __init__(self, source: CatalogSource, matcher: Matcher) -> None:
        self.source, self.matcher, self.names = source, matcher, dict[str, str]()

    def match(self, file: InputFile, schema: pa.Schema) -> dict[str, Route]:
        given = json.loads(file.values)
        for stored, name in zip(schema.names, self.source.current_names(schema), strict=True):
            self.names[stored] = name if name and name not in given else f"(dropped) {stored}"
        routes = self.matcher.match(file, current := self.current(schema))
        kinds = pa.struct(current), pa.struct(schema)
        return {name: stored_route(route, *kinds) for name, route in routes.items()}

    def current(self, schema: pa.Schema) -> pa.Schema:
        """Some columns of the matched file, as the table has them."""
        table, columns = self.source.table_schema, []
        for column in schema:
            name, kind = self.names[column.name], column.type
            if (index := table.get_field_index(name)) >= 0:
                kind = as_in_table(kind, table.field(index).type, self.source.spelling)
            columns.append(column.with_name(name).with_type(kind))
        return pa.schema(columns)
