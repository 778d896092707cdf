"""The config keys that say how the input files are written."""

import codecs
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from recprep.schemas import features
from recprep.schemas.model import ByName, Name, Section, Values, as_list, refuse_repeats
from recprep.schemas.names import expand, suggest
from recprep.schemas.times import parse_time

InputType = Literal[
    "tfrecord", "batch_tfrecord", "sequence_example", "parquet", "arrow", "csv", "jsonl", "rtp", "rtp_v2",
    "criteo", "hdf5", "avro", "orc", "delta", "iceberg", "odps", "datahub",
]  # fmt: skip

_HIVE_TEXT = {"with_header": False, "quoting": False, "null_values": ["\\N"]}
ALIASES: dict[str, dict[str, Any]] = {
    "tsv": {"input_type": "csv", "separator": "\t"},
    "hive": {"input_type": "csv", "separator": "\x01", **_HIVE_TEXT},
    "CSVInput": {"input_type": "csv"},
    "CSVInputV2": {"input_type": "csv", "with_header": False},
    "CSVInputEx": {"input_type": "csv", "with_header": False, "quoting": False},
    "KafkaInput": {"input_type": "csv", "with_header": False, "quoting": False},
    "DataHubInput": {"input_type": "datahub"},
    "OdpsInput": {"input_type": "odps"},
    "OdpsInputV2": {"input_type": "odps"},
    "OdpsInputV3": {"input_type": "odps", "null_values": ["", "NULL"]},
    "OdpsRTPInput": {"input_type": "rtp"},
    "RTPInput": {"input_type": "rtp"},
    "RTPInputV2": {"input_type": "rtp_v2"},
    "TFRecordInput": {"input_type": "tfrecord"},
    "BatchTFRecordInput": {"input_type": "batch_tfrecord"},
    "ParquetInput": {"input_type": "parquet"},
    "ParquetInputV2": {"input_type": "parquet"},
    "ParquetInputV3": {"input_type": "parquet"},
    "CriteoInput": {"input_type": "criteo"},
    "HiveInput": {"input_type": "csv", "separator": "\x01", **_HIVE_TEXT},
    "HiveRTPInput": {"input_type": "rtp", "rtp_separator": "\x01", **_HIVE_TEXT},
    "HiveParquetInput": {"input_type": "parquet", "null_values": ["", "NULL"]},
}
"""Other names for `input_type`, each with the defaults that it brings."""

_REFUSED = {
    "DummyInput": "reads no data. `recprep demo` makes sample data",
    "OdpsRTPInputV2": "needs a proprietary parser. Write the features as columns of a table, and use OdpsInput",
}

WHITESPACE = "whitespace"
"""The `separator` that stands for any run of spaces and tabs."""
BINARY = "binary"
"""The `encoding` that passes bytes on unchecked."""

CRITEO_COLUMNS = {"label": ["label"], "dense": expand("f[1-13]"), "category": expand("c[1-26]")}
TOKEN_PLANES = ("input_ids", "attention_mask", "labels", "attention_span", "position_ids")


def resolve_input_type(name: str) -> dict[str, Any]:
    """The settings that a name stands for, in any case.

    >>> resolve_input_type("TSV")
    {'input_type': 'csv', 'separator': '\\t'}
    """
    known = {each: {"input_type": each} for each in get_args(InputType)} | ALIASES
    for other in (*known, *_REFUSED):
        if other.lower() == name.lower():
            if other in _REFUSED:
                raise ValueError(f"input_type: recprep does not support {other}, which {_REFUSED[other]}")
            return known[other]
    raise ValueError(f"input_type: unknown format {name!r}.{suggest(name, known)}")


def _separator(text: str) -> str:
    """Also reads an escape that YAML left alone because it was not in double quotes."""
    if re.fullmatch(r"(\\(t|[01][0-7]{2}|x[0-7][0-9a-fA-F]|u00[0-7][0-9a-fA-F]))+", text):
        return codecs.decode(text, "unicode_escape")
    return text


Separator = Annotated[str, Field(min_length=1, max_length=16), AfterValidator(_separator)]
Patterns = Annotated[list[Name], BeforeValidator(as_list), Field(min_length=1)]


def _position(value: Any) -> Any:
    if isinstance(value, Mapping | int) or (isinstance(value, str) and value.isdecimal()):
        return value if isinstance(value, Mapping) else int(value)
    time = parse_time(str(value))
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Position = Annotated[NonNegativeInt | dict[NonNegativeInt, NonNegativeInt] | datetime, BeforeValidator(_position)]


class Stream(Section):
    start: Position | None = Field(
        None,
        alias="from",
        description="The first message: a time (UTC unless it says), an offset, or each partition to its offset. "
        "By default the oldest.",
    )
    until: Position | None = Field(None, description="The first message not to read. By default the end, at the start.")


class Format(Section):
    input_type: InputType | None = Field(
        None, description="The format; told from the files if left out. Also `tsv`, `hive` and EasyRec's class names."
    )
    separator: Separator | None = Field(
        None,
        description="CSV: what lies between cells, or `whitespace` for runs of spaces and tabs; told from the first "
        "rows if left out. RTP: what lies between the packed features; by default 0x02.",
    )
    with_header: bool | None = Field(
        None, description="Whether each file starts with its column names. By default true for CSV, false for RTP."
    )
    quoting: bool | None = Field(
        None,
        description="CSV: whether double quotes around a cell protect what is inside. If left out they do, but a "
        "cell whose lines are whole rows is an error.",
    )
    escape: Literal['"', "\\"] | None = Field(
        None,
        description="CSV: what escapes a quote in a quoted cell: by default another, in Spark a backslash.",
    )
    skip_rows: NonNegativeInt = Field(
        0, le=10_000, description="Text: non-blank lines to skip at the top of each file, before any header."
    )
    encoding: Name = Field("utf-8", description="Text: the files' encoding, by its Python name, or `binary`.")
    decimal: Literal[".", ","] = Field(".", description="Text: the mark before a number's fraction.")
    null_values: Values = Field([], description="Texts that mean a missing value, in a field of any type.")
    rtp_separator: Separator = Field(";", description="RTP: what lies between the outer columns.")
    selected_cols: list[Name] | None = Field(
        None,
        min_length=1,
        description="RTP: the outer columns of the leading fields, then the packed column, by index from 0 or by "
        "their name in the header. By default all.",
    )
    label_path: Patterns = Field(["*label*"], description="Criteo binary: which of the inputs hold labels.")
    dense_path: Patterns = Field(["*dense*"], description="Criteo binary: which hold the 13 floats.")
    category_path: Patterns = Field(["*cat*", "*sparse*"], description="Criteo binary: which hold the 26 ids.")
    max_sequence_length: int | None = Field(
        None, gt=0, le=1 << 24, description="HDF5: the tokens in a sample. A corpus is cut to this length."
    )
    use_vsl: bool = Field(False, description="HDF5 without `input_fields`: read `attention_span` and `position_ids`.")

    snapshot: NonNegativeInt | None = Field(
        None, description="Delta and Iceberg: the version or the snapshot id to read; by default the latest."
    )
    partitions: ByName[Annotated[Values, Field(min_length=1)]] | None = Field(
        None, description="Tables: each partition column to the values to read."
    )

    stream: Stream | None = Field(None, description="Topics: the range to read.")

    @model_validator(mode="before")
    @classmethod
    def _aliases(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not isinstance(data.get("input_type"), str):
            return data
        implied = resolve_input_type(data["input_type"])
        unset = {key: value for key, value in implied.items() if key == "input_type" or data.get(key) is None}
        return {**data, **unset}

    @field_validator("separator", "rtp_separator")
    @classmethod
    def _inside_a_line(cls, separator: str) -> str:
        if set(separator) & set('\r\n"'):
            raise ValueError("a separator cannot hold a line break or a double quote")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        if name.lower() == BINARY:
            return BINARY
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding; try utf-8, utf-16 or cp1252") from None
        return codecs.lookup(name).name.removesuffix("-sig")

    @field_validator("selected_cols", mode="before")
    @classmethod
    def _comma_list(cls, columns: Any) -> Any:
        listed = columns.split(",") if isinstance(columns, str) else as_list(columns)
        return refuse_repeats([str(column).strip() for column in listed])

    @property
    def codec(self) -> str:
        """The encoding for names and messages."""
        return "utf-8" if self.encoding == BINARY else self.encoding

    def fixed_fields(self) -> list[features.Field]:
        """The columns of a format that always has the same ones."""
        if self.input_type == "criteo":
            return [
                features.Field(name, "float32" if kind == "dense" else "int64")
                for kind, names in CRITEO_COLUMNS.items()
                for name in names
            ]
        if self.input_type == "hdf5":
            length = self.max_sequence_length or features.VARIABLE
            return [features.Field(name, "int64", length) for name in TOKEN_PLANES[: 5 if self.use_vsl else 3]]
        return []
