"""Reads the files of a table under the table's own column names."""

import abc
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from recprep.pipelines.sources.base import InputFile, Piece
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


def local(location: str) -> str:
    """A location as Hadoop spells it, as `storage` does."""
    if location.startswith("file:"):
        return "/" + location.removeprefix("file:").lstrip("/")
    return location.replace("s3a://", "s3://", 1).replace("s3n://", "s3://", 1)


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
                names = [renaming.names[name] for name in part.batch.schema.names]
                part = part._replace(batch=part.batch.rename_columns(names))
            yield part


class _Renaming:
    """Stands in for a `Matcher`: it matches by the table's names, and answers in the file's."""

    def __init__(self, source: CatalogSource, matcher: Matcher) -> None:
        self.source, self.matcher, self.names = source, matcher, dict[str, str]()

    def match(self, file: InputFile, schema: pa.Schema) -> dict[str, Route]:
        given = json.loads(file.values)
        for stored, name in zip(schema.names, self.source.current_names(schema), strict=True):
            self.names[stored] = name if name and name not in given else f"(dropped) {stored}"
        renamed = pa.schema(column.with_name(self.names[column.name]) for column in schema)
        back = {name: stored for stored, name in self.names.items()}
        return {name: (back[route[0]], *route[1:]) for name, route in self.matcher.match(file, renamed).items()}
