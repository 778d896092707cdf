"""How a table of the metastore is stored, as Hive or else as Spark describes it."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from recprep.pipelines.sources.catalogs.locations import local
from recprep.schemas.errors import DataError

TEXT = "text"
_SERDES = {"LazySimpleSerDe": TEXT, "ParquetHiveSerDe": "parquet", "OrcSerde": "orc", "AvroSerDe": "avro"}
_BY_POSITION = {"parquet": "parquet.column.index.access", "orc": "orc.force.positional.evolution"}
_SPARK = "spark.sql.sources"


class Layout(NamedTuple):
    format: str
    """One that recprep reads, or else the name that the metastore has for it."""
    options: Mapping[str, str]
    """Those of text."""
    by_position: bool
    """Whether a file's columns are the table's in order, whatever they are called."""


def spark_format(table: Any) -> str:
    """That of a table that was made with `USING`. Hive's own fields are placeholders if Hive could not read it."""
    provider = table.parameters.get(f"{_SPARK}.provider", "").lower()
    return "" if provider == "hive" else provider.rpartition(".")[2].removesuffix("fileformat")


def layout(table: Any, stored: Any) -> Layout:
    """Of the table or one of its partitions. As in Hive, the table's properties come before those of the SerDe."""
    if name := spark_format(table):
        return Layout(name, {}, False)
    serde = stored.serdeInfo.serializationLib.rpartition(".")[2]
    name, properties = _SERDES.get(serde, serde), (stored.serdeInfo.parameters or {}) | table.parameters
    if name == TEXT and "Text" not in stored.inputFormat:
        name = stored.inputFormat.rpartition(".")[2]
    options = {key: value for key, value in properties.items() if re.search(r"delim|^serialization\.|^skip\.", key)}
    by_position = name in _BY_POSITION and properties.get(_BY_POSITION[name], "").lower() == "true"
    return Layout(name, options if name == TEXT else {}, by_position)


def location(table: Any) -> str:
    return table.sd.serdeInfo.parameters.get("path", table.sd.location) if spark_format(table) else table.sd.location


def stored_columns(table: Any) -> dict[str, str]:
    """The name and type of each column that the files hold. Of Spark's nested types, it gives only the kind."""
    about = table.parameters
    parts = [about[f"{_SPARK}.schema.part.{n}"] for n in range(int(about.get(f"{_SPARK}.schema.numParts", 0)))]
    schema = about.get(f"{_SPARK}.schema", "".join(parts))
    if not (schema and spark_format(table)):
        return {column.name: column.type for column in table.sd.cols}
    kinds = {column["name"].lower(): column["type"] for column in json.loads(schema)["fields"]}
    in_folders = {column.name for column in table.partitionKeys}
    return {
        name: kind if isinstance(kind, str) else kind["type"] for name, kind in kinds.items() if name not in in_folders
    }


def refuse_unreadable(url: str, table: Any) -> None:
    if "VIEW" in table.tableType:
        raise DataError(f"{url} is a view. Copy its rows to an external table.")
    if table.parameters.get("transactional", "").lower() == "true":
        raise DataError(
            f"{url} is transactional, so its files also hold deleted rows. Copy its rows to an external table."
        )
    name = layout(table, table.sd).format
    if spark_format(table) in ("csv", "json", TEXT):
        raise DataError(
            f"{url} is a table of Spark's {name} files, whose options recprep does not take from the metastore. "
            f"Give its folder as `inputs`, which is {local(location(table))}, and state how the files are written."
        )
    if name not in _SERDES.values():
        raise DataError(
            f"{url}: recprep reads Hive tables of text, Parquet, ORC or Avro, not of {name}. "
            "Copy its rows to a table that is `STORED AS PARQUET`."
        )
    is_partitioned = f"{_SPARK}.schema.numPartCols" in table.parameters
    if spark_format(table) and is_partitioned and table.parameters.get("spark.sql.partitionProvider") != "catalog":
        raise DataError(f"{url}: the metastore does not list its partitions. In Spark, run `MSCK REPAIR TABLE` on it.")


def delimiter(text: str) -> str:
    r"""The byte that Hive takes: a number from -128 to 127, or else the low byte of the first character.

    >>> [delimiter(text).encode(errors="surrogateescape") for text in ("1", "\t", "-2", "þ")]
    [b'\x01', b'\t', b'\xfe', b'\xfe']
    """
    is_code = re.fullmatch(r"[+-]?[0-9]+", text) and -128 <= int(text) <= 127
    return bytes([(int(text) if is_code else ord(text[0])) % 256]).decode(errors="surrogateescape")
