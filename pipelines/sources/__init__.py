"""Input formats. A new one is a `Source` in a file of its own, a line in `SOURCES` and its name in `InputType`."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

from recprep.pipelines.sources.base import InputFile, Source
from recprep.schemas.errors import DataError
from recprep.schemas.features import Field
from recprep.schemas.inputs import GraphTable, Table

SOURCES = {
    "tfrecord": "tfrecord:TFRecordSource",
    "batch_tfrecord": "sequence_example:BatchTFRecordSource",
    "sequence_example": "sequence_example:SequenceExampleSource",
    "parquet": "parquet:ParquetSource",
    "arrow": "arrow_ipc:ArrowSource",
    "avro": "avro:AvroSource",
    "orc": "orc:OrcSource",
    "delta": "catalogs.delta:DeltaSource",
    "iceberg": "catalogs.iceberg:IcebergSource",
    "hive": "catalogs.hive:HiveSource",
    "kafka": "remote.kafka:KafkaSource",
    "odps": "remote.odps:OdpsSource",
    "datahub": "remote.datahub:DataHubSource",
    "csv": "delimited:CsvSource",
    "jsonl": "jsonl:JsonLinesSource",
    "rtp": "compat.rtp:RtpSource",
    "rtp_v2": "compat.rtp_v2:RtpV2Source",
    "graph_table": "compat.graph_table:TypedTextSource",
    "criteo": "compat.criteo:CriteoSource",
    "hdf5": "compat.hdf5:Hdf5Source",
    "missing": "missing:MissingSource",
}


def open_source(
    config: Table, fields: Mapping[str, Field], files: Sequence[InputFile], tolerant: bool = False
) -> Source:
    """The source that reads `fields` from `files`. `tolerant` is the job's `ignore_data_errors`."""
    from recprep.pipelines.sources.compat.graph_table import has_typed_header
    from recprep.pipelines.sources.detect import detect_format
    from recprep.pipelines.sources.files.required import require_somewhere

    for file in (file for file in files if file.refusal):
        raise DataError(file.refusal)
    name = (files and files[0].source) or config.input_type or detect_format(config, files)
    if name == "csv" and isinstance(config, GraphTable) and has_typed_header(config, files):
        name = "graph_table"
    source = pkgutil.resolve_name(f"{__name__}.{SOURCES[name]}").open(config, fields, files)
    require_somewhere(source, files)
    return replace(source, tolerant=tolerant)
