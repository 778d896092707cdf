"""Tables of a Hive metastore, which tells their columns, format, partitions and folders."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.avro import AvroSource
from recprep.pipelines.sources.base import InputFile, Source
from recprep.pipelines.sources.catalogs import delta, hive_storage, iceberg
from recprep.pipelines.sources.catalogs.hive_storage import TEXT, delimiter, layout
from recprep.pipelines.sources.catalogs.locations import local
from recprep.pipelines.sources.catalogs.source import CatalogSource, Values, Wanted, table_fields
from recprep.pipelines.sources.delimited import CsvSource
from recprep.pipelines.sources.extras import client
from recprep.pipelines.sources.files.commits import CommitLogs
from recprep.pipelines.sources.files.lakes import refuse_table_files
from recprep.pipelines.sources.files.partitions import folder_values
from recprep.pipelines.sources.files.patterns import FilePattern
from recprep.pipelines.sources.files.twins import each_once
from recprep.pipelines.sources.orc import OrcSource
from recprep.pipelines.sources.parquet import ParquetSource
from recprep.pipelines.sources.remote.ranges import PATIENCE
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.features import Field
from recprep.schemas.formats import Format
from recprep.schemas.inputs import InputField, Table

_URL = re.compile(r"hive://([^/:@]+)(?::(\d+))?/([^/]+)/([^/?]+)")
_FORMATS: dict[str, Any] = {"parquet": ParquetSource, "orc": OrcSource, "avro": AvroSource}
_PAGE = 500
_UNREAD_OPTIONS = ("escape.delim", "skip.footer.line.count", "serialization.last.column.takes.rest")
_TYPES = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint", "byte", "short", "integer", "long"), pa.int64()),
    **dict.fromkeys(("float", "double", "decimal"), pa.float64()),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    **dict.fromkeys(("timestamp", "timestamp_ntz"), pa.timestamp("us")),
}


@contextlib.contextmanager
def _connected(url: str) -> Iterator[tuple[Any, Any]]:
    """The metastore's client, and the table."""
    if not (parts := _URL.fullmatch(url)):
        raise ConfigError("inputs: write a Hive table as hive://HOST:PORT/DATABASE/TABLE")
    service = client("pymetastore.hive_metastore.ThriftHiveMetastore", "hive")
    from thrift.protocol.TBinaryProtocol import TBinaryProtocol
    from thrift.Thrift import TException
    from thrift.transport import TSocket, TTransport

    socket = TSocket.TSocket(parts[1], int(parts[2] or 9083))
    socket.setTimeout(PATIENCE * 1000)
    try:
        socket.open()
        metastore = service.Client(TBinaryProtocol(TTransport.TBufferedTransport(socket)))
        # Without this claim, the metastore answers for some transactional tables with an error that names no cause.
        claims = service.ClientCapabilities([service.ClientCapability.INSERT_ONLY_TABLES])
        yield metastore, metastore.get_table_req(service.GetTableRequest(parts[3], parts[4], claims)).table
    except TException as error:
        raise DataError(f"{url}: the metastore cannot give this table ({str(error.message)[:300]})") from None
    finally:
        socket.close()


def list_table(url: str, config: Table, wanted: Wanted) -> list[InputFile]:
    with _connected(url) as (metastore, table):
        if location := table.parameters.get("metadata_location"):
            return iceberg.list_table(local(location), config, wanted)
        if hive_storage.spark_format(table) == "delta":
            return delta.list_table(local(hive_storage.location(table)), config, wanted)
        hive_storage.refuse_unreadable(url, table)
        if config.snapshot is not None:
            raise ConfigError(f"snapshot: {url} keeps no earlier versions")
        columns = [column.name for column in table.partitionKeys]
        folders: dict[str, tuple[Values, str]] = {}
        if not columns and wanted({}):
            folders[""] = {}, hive_storage.location(table)
        names = metastore.get_partition_names(table.dbName, table.tableName, -1) if columns else []
        by_values = {tuple(unquote(part.partition("=")[2]) for part in name.split("/")): name for name in names}
        names = [name for name in names if wanted(folder_values(name))]
        for start in range(0, len(names), _PAGE):
            for each in metastore.get_partitions_by_names(table.dbName, table.tableName, names[start : start + _PAGE]):
                name = by_values[tuple(each.values)]
                if layout(table, each.sd) != layout(table, table.sd):
                    raise DataError(
                        f"{url}: partition {name} is stored in another way than the table. "
                        "Copy the table's rows to a new one, or leave it out with `partitions`."
                    )
                folders[f"{name}/"] = folder_values(name), each.sd.location
    files, logs = [], CommitLogs()
    for name, (values, location) in folders.items():
        pattern = FilePattern(local(location))
        for file in logs.committed(pattern, [file for file in pattern.files() if file.size]):
            key = name + file.path[len(pattern.root) + 1 :]
            files.append(InputFile(*file, key, source="hive", table=url, values=json.dumps(values)))
    if len(once := each_once(files)) < len(files):  # type: ignore[arg-type]
        raise DataError(
            f"{url}: two of its partitions share a folder, so those rows would be read twice. "
            "Drop one of them, or choose one with `partitions`."
        )
    refuse_table_files(once)
    return files


def _arrow_type(hive: str) -> pa.DataType:
    """Enough of a type, by Hive's name or Spark's, to propose a field."""
    if hive.startswith("array<"):
        return pa.list_(_arrow_type(hive[6:-1]))
    return _TYPES.get(hive.partition("(")[0], pa.string())


@dataclass(frozen=True)
class HiveSource(CatalogSource):
    stored_order: Sequence[str]
    by_position: bool

    @classmethod
    def open(cls, config: Table, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Any:
        with _connected(url := files[0].table) as (_, table):
            (name, options, by_position), columns = layout(table, table.sd), hive_storage.stored_columns(table)
        declared = columns | {column.name: column.type for column in table.partitionKeys}
        kinds = {column: _arrow_type(kind) for column, kind in declared.items()}
        if name == TEXT:
            fields = table_fields(files[0], schema := pa.schema(kinds), fields)
            return _text_source(url, table, options, config, fields, schema)
        stored, order = _FORMATS[name](config, fields), list(columns)
        # The files know the members of nested columns, and the spelling that Hive folds to lower case.
        for file in (files[0], files[-1]):
            schema = stored.schema(file)
            names = _by_hive(order, by_position, schema)
            kinds |= {column: each.type for column, each in zip(names, schema, strict=True) if column}
        schema = pa.schema(kinds)
        return cls(config, table_fields(files[0], schema, fields), stored, schema, order, by_position)

    def current_names(self, schema: pa.Schema) -> list[str | None]:
        return _by_hive(self.stored_order, self.by_position, schema)


def _by_hive(columns: Sequence[str], by_position: bool, schema: pa.Schema) -> list[str | None]:
    """Hive matches names in any case. Its older ORC files number their columns."""
    if by_position:
        return [columns[index] if index < len(columns) else None for index in range(len(schema))]
    known = {name: name for name in columns} | {f"_col{number}": name for number, name in enumerate(columns)}
    return [known.get(name.lower()) for name in schema.names]


@dataclass(frozen=True)
class _HiveText(CsvSource):
    table_schema: pa.Schema

    def schema(self, file: InputFile) -> pa.Schema:
        return self.table_schema

    def names(self, file: InputFile) -> list[str]:
        return self.table_schema.names

    def layout(self, file: InputFile, first: bytes) -> np.ndarray:
        """A file lacks the columns that were added after it was written."""
        return super().layout(file, first)[: len(self._names(first, self.separator))]


def _text_source(
    url: str, table: Any, options: Mapping[str, str], config: Table, fields: Mapping[str, Field], schema: pa.Schema
) -> Source:
    named = {name.partition(".")[0] for name in fields}
    nested = [c.type for c in table.sd.cols if c.name in named and re.search("map<|struct<|<array|binary", c.type)]
    refused = [key for key in _UNREAD_OPTIONS if options.get(key, "0").lower() not in ("0", "false")] + nested
    if refused:
        raise DataError(
            f"{url}: recprep does not read text tables with {refused[0]}. "
            "Copy its rows to a table that is `STORED AS PARQUET`."
        )
    null = options.get("serialization.null.format", "\\N")
    items = delimiter(options.get("collection.delim") or options.get("colelction.delim") or "2")  # Hive 2's spelling.
    update = {
        "separator": delimiter(options.get("field.delim") or options.get("serialization.format") or "1"),
        "with_header": False,
        "quoting": False,
        "skip_rows": int(options.get("skip.header.line.count", 0)),
        "null_values": [*config.null_values, null],
        "input_fields": [InputField.model_construct(input_name=column.name) for column in table.sd.cols],
    }
    if encoding := options.get("serialization.encoding"):
        update["encoding"] = Format.parse({"encoding": encoding}).encoding
    lists = {column.name for column in schema if pa.types.is_list(column.type)}
    fields = {name: replace(each, separator=items) if name in lists else each for name, each in fields.items()}
    return _HiveText(config.model_copy(update=update), fields, schema)
