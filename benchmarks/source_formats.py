"""How the `sources` suite writes each format, and the bare library call that reads it."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.orc
import pyarrow.parquet as pq

from recprep.pipelines.kernels import framing
from recprep.schemas.formats import CRITEO_COLUMNS

DISTINCT_RECORDS = 10_000
_GROUP_ROWS = 62_500


def criteo_table(rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    tokens = pa.array([f"{number:08x}" for number in random.integers(0, 2**32, 100_000)])
    columns = {"label": pa.array(random.integers(0, 2, rows))}
    for name in CRITEO_COLUMNS["dense"]:
        columns[name] = pa.array(
            random.lognormal(2, 2, rows).round().astype(np.float32), mask=random.random(rows) < 0.2
        )
    for name in CRITEO_COLUMNS["category"]:
        columns[name] = tokens.take(pa.array(random.zipf(1.2, rows) % len(tokens), mask=random.random(rows) < 0.1))
    return pa.table(columns)


def _repeated(encode: Callable[[list[dict[str, Any]]], bytes]) -> Callable[[pa.Table, Path], object]:
    """Formats that only Python can write repeat the first rows."""

    def save(table: pa.Table, path: Path) -> None:
        copies, rest = divmod(len(table), DISTINCT_RECORDS)
        path.write_bytes(encode(table[:DISTINCT_RECORDS].to_pylist()) * copies + encode(table[:rest].to_pylist()))

    return save


def _lines(line: Callable[[dict[str, Any]], str]) -> Callable[[pa.Table, Path], object]:
    return _repeated(lambda rows: "".join(f"{line(row)}\n" for row in rows).encode())


def _rtp_line(row: dict[str, Any]) -> str:
    return "\x02".join("" if value is None else str(value) for value in row.values()).replace("\x02", ";", 1)


def _feature(value: Any) -> dict[str, Any]:
    kinds = {int: "int64_list", float: "float_list", str: "bytes_list"}
    return (
        {kinds[type(value)]: {"value": [value.encode() if isinstance(value, str) else value]}}
        if value is not None
        else {}
    )


def _framed(messages: Any) -> bytes:
    return b"".join(framing.frame([np.frombuffer(each.SerializeToString(), np.uint8)]).tobytes() for each in messages)


def _examples(rows: list[dict[str, Any]]) -> bytes:
    import tensorflow as tf

    return _framed(tf.train.Example(features={"feature": {k: _feature(v) for k, v in row.items()}}) for row in rows)


def _sequence_examples(rows: list[dict[str, Any]]) -> bytes:
    import tensorflow as tf

    def lists(block: list[dict[str, Any]]) -> dict[str, Any]:
        return {name: {"feature": [_feature(row[name]) for row in block]} for name in block[0]}

    blocks = (rows[start : start + 100] for start in range(0, len(rows), 100))
    return _framed(tf.train.SequenceExample(feature_lists={"feature_list": lists(block)}) for block in blocks)


def _parse_records(path: Path, schema: pa.Schema, batched: bool = False) -> None:
    import tensorflow as tf

    dtypes = {pa.int64(): tf.int64, pa.float32(): tf.float32, pa.string(): tf.string}
    spec = {field.name: tf.io.RaggedFeature(dtypes[field.type]) for field in schema}
    for records in tf.data.TFRecordDataset(str(path)).batch(40 if batched else 4000):
        tf.io.parse_sequence_example(records, None, spec) if batched else tf.io.parse_example(records, spec)


def _parse_csv(path: Path, schema: pa.Schema, separator: str = ",", header: bool = True) -> None:
    reading = pyarrow.csv.ReadOptions(use_threads=False, column_names=None if header else schema.names)
    converting = pyarrow.csv.ConvertOptions(column_types=schema)
    data = path if header else io.BytesIO(path.read_bytes().replace(b";", separator.encode()))
    pyarrow.csv.read_csv(data, reading, pyarrow.csv.ParseOptions(delimiter=separator), converting)


def parse_json(path: Path, schema: pa.Schema) -> None:
    pyarrow.json.read_json(
        path, pyarrow.json.ReadOptions(use_threads=False), pyarrow.json.ParseOptions(explicit_schema=schema)
    )


def _save_arrow(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table, 65_536)


def _parse_arrow(path: Path, _: pa.Schema) -> None:
    pa.ipc.open_file(pa.OSFile(str(path)), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all().validate(
        full=True
    )


def _save_criteo(table: pa.Table, path: Path) -> None:
    for kind, names in CRITEO_COLUMNS.items():
        np.random.default_rng(0).integers(0, 2, (len(table), len(names)), np.int32).tofile(f"{path}_{kind}.bin")


def _parse_criteo(path: Path, _: pa.Schema) -> None:
    for kind, names in CRITEO_COLUMNS.items():
        dtype = np.float32 if kind == "dense" else np.int64
        np.fromfile(f"{path}_{kind}.bin", np.int32).reshape(-1, len(names)).T.astype(dtype, order="C")


def _save_tokens(table: pa.Table, path: Path) -> None:
    with h5py.File(path, "w") as file:
        tokens = np.random.default_rng(0).integers(0, 50_000, (len(table), 3, 16), np.int32)
        file.create_dataset("data", data=tokens, chunks=(1000, 3, 16), compression="gzip", compression_opts=1)


def _parse_tokens(path: Path, _: pa.Schema) -> None:
    with h5py.File(path) as file:
        file["data"][:]


def _save_avro(table: pa.Table, path: Path) -> None:
    kinds = {pa.int64(): "long", pa.float32(): "float", pa.string(): "string"}
    columns = [{"name": column.name, "type": ["null", kinds[column.type]]} for column in table.schema]
    rows = table[:DISTINCT_RECORDS].to_pylist() * (len(table) // DISTINCT_RECORDS)
    with open(path, "wb") as stream:
        fastavro.writer(stream, {"type": "record", "name": "Row", "fields": columns}, rows, sync_interval=64_000)


def _parse_avro(path: Path, schema: pa.Schema) -> None:
    with open(path, "rb") as stream:
        for block in fastavro.block_reader(stream):
            pa.RecordBatch.from_pylist(list(block), schema)


def _save_delta(table: pa.Table, path: Path) -> None:
    import deltalake

    deltalake.write_deltalake(
        path, table, writer_properties=deltalake.WriterProperties(max_row_group_size=_GROUP_ROWS, compression="SNAPPY")
    )


def _parse_delta(path: Path, _: pa.Schema) -> None:
    import deltalake

    deltalake.DeltaTable(path).to_pyarrow_table()


def _save_iceberg(table: pa.Table, path: Path) -> None:
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("benchmark", uri="sqlite://")
    catalog.create_namespace("db")
    # Its metadata holds absolute paths, so it is written where it will stay, not in the folder that is renamed.
    location = path.parent.with_suffix(".table")
    groups = {"write.parquet.row-group-limit": _GROUP_ROWS}
    catalog.create_table("db.t", table.schema, f"file://{location.absolute()}", properties=groups).append(table)
    path.symlink_to(location.absolute())


def _parse_iceberg(path: Path, _: pa.Schema) -> None:
    from pyiceberg.table import StaticTable

    StaticTable.from_metadata(str(max(path.glob("metadata/*.metadata.json")))).scan().to_arrow()


FORMATS: dict[str, tuple[Callable[[pa.Table, Path], object], str, Callable[[Path, pa.Schema], object]]] = {
    "csv": (
        lambda table, path: pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none")),
        "pyarrow.csv.read_csv",
        _parse_csv,
    ),
    "rtp": (_lines(_rtp_line), "pyarrow.csv.read_csv", lambda path, schema: _parse_csv(path, schema, "\x02", False)),
    "jsonl": (_lines(json.dumps), "pyarrow.json.read_json", parse_json),
    "parquet": (
        lambda table, path: pq.write_table(table, path, row_group_size=_GROUP_ROWS),
        "ParquetFile.read",
        lambda path, _: pq.ParquetFile(path).read(use_threads=False),
    ),
    "arrow": (_save_arrow, "read_all and validate", _parse_arrow),
    "avro": (_save_avro, "fastavro.block_reader, to Arrow", _parse_avro),
    "orc": (
        lambda table, path: pyarrow.orc.write_table(table, path, stripe_size=16 << 20),
        "pyarrow.orc.read_table",
        lambda path, _: pyarrow.orc.read_table(path),
    ),
    "delta": (_save_delta, "DeltaTable.to_pyarrow_table", _parse_delta),
    "iceberg": (_save_iceberg, "pyiceberg's scan to Arrow", _parse_iceberg),
    "tfrecord": (_repeated(_examples), "tf.io.parse_example", _parse_records),
    "batch_tfrecord": (
        _repeated(_sequence_examples),
        "tf.io.parse_sequence_example",
        lambda path, schema: _parse_records(path, schema, batched=True),
    ),
    "criteo": (_save_criteo, "numpy.fromfile, to columns", _parse_criteo),
    "hdf5": (_save_tokens, "h5py, 3 × 16 tokens a row", _parse_tokens),
}
