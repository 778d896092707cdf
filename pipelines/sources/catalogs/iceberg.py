"""Iceberg tables. `pyiceberg` reads the metadata, and the workers read the Parquet files that it names."""

import contextlib
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.catalogs.iceberg_folder import current_metadata
from recprep.pipelines.sources.catalogs.locations import MOUNTS, local
from recprep.pipelines.sources.catalogs.source import CatalogSource, Wanted, table_fields, table_file
from recprep.pipelines.sources.extras import client
from recprep.pipelines.sources.parquet import ParquetSource
from recprep.schemas.errors import DataError, RecprepError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table

_PERIODS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}
_REWRITE = "CALL CATALOG.system.rewrite_data_files(table => 'DATABASE.TABLE', options => map('rewrite-all', 'true'))"
_AS_PARQUET = "ALTER TABLE CATALOG.DATABASE.TABLE SET TBLPROPERTIES ('write.format.default' = 'parquet')"


class _StoredFile(NamedTuple):
    """Through `storage`, as the rows are. pyiceberg's own access has other settings, and ignores AWS_ENDPOINT_URL."""

    location: str

    def open(self) -> io.BytesIO:
        return io.BytesIO(storage.read(local(self.location)))


@contextlib.contextmanager
def _opened(metadata: str) -> Iterator[Any]:
    tables, serializers = (client(f"pyiceberg.{name}", "iceberg") for name in ("table", "serializers"))
    try:
        content = serializers.FromInputFile.table_metadata(_StoredFile(metadata))
        yield tables.StaticTable(("table",), content, metadata, SimpleNamespace(new_input=_StoredFile), None)
    except RecprepError:
        raise
    except FileNotFoundError as error:
        raise DataError(
            f"{metadata}: the Iceberg table lacks {error.filename}. Its metadata holds whole paths, so if it has "
            f"been moved, set the environment variable {MOUNTS}='OLD_FOLDER=NEW_FOLDER'"
        ) from None
    except Exception as error:  # pyiceberg's errors share no base.
        raise DataError(f"{metadata}: the Iceberg table cannot be read ({str(error)[:300]})") from None


def list_table(path: str, config: Table, wanted: Wanted) -> list[InputFile]:
    metadata, files = path if path.endswith(".metadata.json") else current_metadata(path), []
    with _opened(metadata) as table:
        if config.snapshot is not None and not table.snapshot_by_id(config.snapshot):
            known = ", ".join(str(each.snapshot_id) for each in table.snapshots()[-5:])
            raise DataError(f"snapshot: {path} has no snapshot {config.snapshot}. Its latest are {known}")
        scan, specs = table.scan(snapshot_id=config.snapshot), table.specs()
        names = {column.field_id: column for each in table.schemas().values() for column in each.fields}
        # Another column may since have taken the name of one that was dropped.
        current = {column.field_id: column for column in scan.projection().fields}
        for task in scan.plan_files():
            folders, values = _partition(task.file, specs[task.file.spec_id], names, current)
            if not wanted(folders | values):
                continue
            about = {"source": "iceberg", "table": metadata, "version": str(scan.snapshot().snapshot_id)}
            about["refusal"] = _refusal(path, task)
            about["spans"] = json.dumps(dict(_spans(task.file, specs[task.file.spec_id], current)))
            files.append(
                table_file(local(task.file.file_path), task.file.file_size_in_bytes, folders | values, values, **about)
            )
    return files


def _refusal(path: str, task: Any) -> str:
    if (stored := task.file.file_format.name) != "PARQUET":
        what, remedy = f"{stored} data files", f"{_AS_PARQUET}; {_REWRITE}"
    elif task.delete_files:
        what, remedy = "delete files", _REWRITE
    else:
        return ""
    return f"{path}: recprep does not read an Iceberg table's {what}. Rewrite the table in Spark, with: {remedy}"


def _partition(
    file: Any, spec: Any, columns: Mapping[int, Any], current: Mapping[int, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's partition by its own names, such as `at_day`, and the part of it that is a column's value."""
    folders, values = {}, {}
    for index, part in enumerate(spec.fields):
        if str(part.transform) == "void":  # A dropped field, in format 1. It is null whatever the rows hold.
            continue
        column, value = current.get(part.source_id) or columns.get(part.source_id), file.partition[index]
        folders[part.name] = (
            None if value is None else part.transform.to_human_string(column and column.field_type, value)
        )
        # Bytes would be in base64 here, so they come from the file.
        if column and part.source_id in current and str(part.transform) == "identity" and not isinstance(value, bytes):
            values[column.name] = folders[part.name]
    return folders, values


def _spans(file: Any, spec: Any, columns: Mapping[int, Any]) -> Iterator[tuple[str, list[int]]]:
    for index, part in enumerate(spec.fields):
        unit, number = _PERIODS.get(str(part.transform)), file.partition[index]
        if unit and isinstance(number, int) and part.source_id in columns:
            start, end = np.array([number, number + 1], f"datetime64[{unit}]").astype("datetime64[ms]").view(np.int64)
            yield columns[part.source_id].name, [int(start), int(end) - 1]


@dataclass(frozen=True)
class IcebergSource(CatalogSource):
    """A column is known by its id, which it keeps when it is renamed."""

    names_by_id: Mapping[int, str]
    first_ids: Mapping[str, int]
    """For files that were written without ids and added to the table later."""

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        with _opened(files[0].table) as table:
            current = table.scan(snapshot_id=config.snapshot).projection()
            for column in current.fields:
                if any(name == column.name or name.startswith(f"{column.name}.") for name in fields):
                    _refuse_changes(files[0].table, column, table.schemas().values(), fields)
            mapped = table.name_mapping() or ()
            first_ids = {name: each.field_id for each in mapped for name in each.names}
            schema, names = current.as_arrow(), {column.field_id: column.name for column in current.fields}
        fields = table_fields(files[0], schema, fields)
        return cls(config, fields, ParquetSource(config, fields), schema, names, first_ids)

    def current_names(self, schema: pa.Schema) -> list[str | None]:
        ids = [(each.metadata or {}).get(b"PARQUET:field_id", self.first_ids.get(each.name, -1)) for each in schema]
        if set(ids) == {-1}:
            example = [{"field-id": number, "names": [name]} for number, name in list(self.names_by_id.items())[:2]]
            raise DataError(
                "inputs: a file of the Iceberg table has no column ids. Set the table's property "
                f"`schema.name-mapping.default` to each column's id and its names in such files, "
                f"as in {json.dumps(example)}"
            )
        return [self.names_by_id.get(int(number)) for number in ids]

    def spelling(self, member: str) -> str:
        """Writers keep to the names that Avro allows, so `my-age` is stored as `my_x2Dage`."""
        return client("pyiceberg.schema", "iceberg").make_compatible_name(member)


def _refuse_changes(table: str, column: Any, schemas: Any, wanted: Iterable[str]) -> None:
    """Members of a struct are found by name, so each name must always have meant the same one."""
    versions = [each for schema in schemas for each in schema.fields if each.field_id == column.field_id]
    pairs, now = {pair for each in versions for pair in _members(each)}, _members(column)
    changed = any(name in dict(now) or number in dict(now).values() for name, number in pairs - now)
    # Older files still hold a dropped member. A field's name leaves out the `element` of a list.
    dropped = {column.name + name.removeprefix("column").replace(".element", "") for name, _ in pairs - now}
    changed |= not dropped.isdisjoint(wanted)
    if changed or column.initial_default is not None:
        what = "a member that was renamed, replaced or dropped" if changed else "an initial default"
        raise DataError(
            f"{table}: column {column.name!r} has {what}, which recprep does not follow. Copy the rows to a new table."
        )


def _members(column: Any) -> set[tuple[str, int]]:
    """The dotted name and the id of everything in a column, whatever the column itself is called."""
    schemas = client("pyiceberg.schema", "iceberg")
    return set(schemas.index_by_name(schemas.Schema(column.model_copy(update={"name": "column"}))).items())
