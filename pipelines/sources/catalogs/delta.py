"""Delta Lake tables. `deltalake` reads the log, and the workers read the Parquet files that it names."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from recprep.pipelines import storage
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.catalogs.delta_times import wall_clock_values
from recprep.pipelines.sources.catalogs.locations import local
from recprep.pipelines.sources.catalogs.source import CatalogSource, Wanted, table_fields, table_file
from recprep.pipelines.sources.extras import client
from recprep.pipelines.sources.parquet import ParquetSource
from recprep.schemas.errors import DataError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table

_HARMLESS = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"}
_CHECKED = {"deletionVectors", "columnMapping"}


@contextlib.contextmanager
def _opened(folder: str, version: int | None) -> Iterator[Any]:
    deltalake = client("deltalake", "delta")
    try:
        yield deltalake.DeltaTable(folder, version)
    except deltalake.exceptions.DeltaError as error:
        which = "" if version is None else f" at `snapshot` {version}"
        raise DataError(f"{folder}: the Delta table cannot be read{which} ({str(error)[:300]})") from None


def list_table(folder: str, config: Table, wanted: Wanted) -> list[InputFile]:
    with _opened(folder, config.snapshot) as table:
        _refuse_features(folder, table)
        adds, version = pa.table(table.get_add_actions()), str(table.version())
        kinds = pa.schema(table.schema().to_arrow())
        instants = [name for name in table.metadata().partition_columns if getattr(kinds.field(name).type, "tz", None)]
    columns = [name for name in ("path", "size_bytes", "partition", "deletion_vector") if name in adds.schema.names]
    chosen = {}
    for add in adds.select(columns).to_pylist():
        folders = {name: _text(folder, value) for name, value in (add.get("partition") or {}).items()}
        if wanted(folders):
            chosen[unquote(add["path"])] = add, folders
    by_wall_clock = wall_clock_values(folder, chosen, instants) if instants and chosen else {}
    files = []
    for logged, (add, folders) in chosen.items():
        path = local(logged)
        path = storage.join(folder, path) if storage.is_local(path) else path
        about = {"source": "delta", "table": folder, "version": version}
        if (add.get("deletion_vector") or {}).get("cardinality"):
            about["refusal"] = (
                f"{folder}: recprep does not read the deletion vectors of a Delta table, and {logged} has one. "
                f"Apply them in Spark, with: REORG TABLE delta.`{folder}` APPLY (PURGE)"
            )
        files.append(table_file(path, add["size_bytes"], folders, folders | by_wall_clock.get(logged, {}), **about))
    return files


def _text(folder: str, value: Any) -> str | None:
    if isinstance(value, bytes):  # Writers escape them in different ways.
        raise DataError(
            f"{folder}: recprep does not read a Delta table that is partitioned by a binary column. "
            "Copy its rows to a table that is not."
        )
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _refuse_features(folder: str, table: Any) -> None:
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    refused = sorted(features - _HARMLESS - _CHECKED)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        refused.append("column mapping")
    if refused:
        raise DataError(
            f"{folder}: recprep does not read Delta tables with {refused[0]}. Copy its rows to Parquet, and read that "
            f"folder. In Spark: CREATE TABLE NEW USING parquet LOCATION 'FOLDER' AS SELECT * FROM delta.`{folder}`"
        )


class DeltaSource(CatalogSource):
    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Self:
        with _opened(files[0].table, int(files[0].version)) as table:
            schema = pa.schema(table.schema().to_arrow())
        fields = table_fields(files[0], schema, fields)
        return cls(config, fields, ParquetSource(config, fields), schema)

    def current_names(self, schema: pa.Schema) -> list[str | None]:
        names = {name.casefold(): name for name in self.table_schema.names}
        return [names.get(name.casefold()) for name in schema.names]
