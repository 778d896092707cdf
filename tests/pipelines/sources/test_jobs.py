"""Whole jobs, from files of each format to shards."""

import csv
import gzip
import json
from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

import recprep
from recprep.schemas.errors import DataError
from recprep.tools.init import draft_config
from tests.pipelines.sources.examples import example, framed, sequence_example
from tests.pipelines.sources.reading import PUBLIC, declare, needs_public, read, write
from tests.support import fields, run

ROWS = [
    {
        "clicked": int(n % 5 == 0),
        "id": 2**62 + n,
        "price": None if n % 7 == 0 else n / 4,
        "city": None if n % 11 == 0 else ["Oslo", "São Paulo", 'a "b", c'][n % 3],
        "seen": [n, -n, 3][: 1 + n % 3],
    }
    for n in range(200)
]
JOB = {
    "input_fields": declare("clicked:INT64 id:INT64 price:FLOAT city seen:INT64:-1"),
    "tasks": {"clicked": {}},
    "key_fields": ["id"],
    "preprocess": {
        "downsample_negatives": {"keep_rate": 0.5},
        "features": {"price": ["z_score"], "city": ["vocabulary"]},
    },
}


def _cells(row):
    return [
        "" if value is None else "|".join(map(str, value)) if isinstance(value, list) else str(value)
        for value in row.values()
    ]


def _lines(line):
    return lambda path: write(path, "".join(f"{line(row)}\n" for row in ROWS))


def _csv(path):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([ROWS[0], *map(_cells, ROWS)])


def _arrow(path):
    table = pa.Table.from_pylist(ROWS)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 64)


def _records(path, batched):
    rows = [{name: value.encode() if isinstance(value, str) else value for name, value in row.items()} for row in ROWS]
    blocks = (
        {name: [row[name] for row in rows[start : start + 30]] for name in rows[0]} for start in range(0, 200, 30)
    )
    write(path, gzip.compress(framed(map(sequence_example, blocks) if batched else map(example, rows))))


FORMATS = {
    "csv": (_csv, {}),
    "jsonl": (_lines(json.dumps), {}),
    "parquet": (lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path, row_group_size=64), {}),
    "arrow": (_arrow, {}),
    "batch_tfrecord": (lambda path: _records(path, True), {"input_type": "batch_tfrecord"}),
    "rtp": (_lines(lambda row: "\x02".join(_cells(row)).replace("\x02", ";", 1)), {"selected_cols": "0,1"}),
    "rtp_v2": (
        _lines(lambda row: "\x02".join(map("\x03".join, zip(row, _cells(row), strict=True)))),
        {"input_type": "rtp_v2"},
    ),
}


def shards(folder, **config):
    manifest = recprep.run({"inputs": str(folder / "data"), **JOB, **config}, folder / "out", workers=1)
    return manifest.rows, [(folder / "out" / shard.path).read_bytes() for shard in manifest.splits["train"].shards]


@pytest.fixture(scope="module")
def from_tfrecords(tmp_path_factory):
    _records((folder := tmp_path_factory.mktemp("tfrecord")) / "data", False)
    return shards(folder)


@pytest.mark.parametrize("name", FORMATS)
def test_the_same_rows_give_the_same_shards(tmp_path, from_tfrecords, name):
    save, options = FORMATS[name]
    save(tmp_path / "data")
    rows, data = shards(tmp_path, **options)
    assert (rows.read, 40 < rows.written < 200) == (200, True)
    assert (rows, data) == from_tfrecords


def test_a_blank_label_is_a_bad_row_with_its_line(tmp_path):
    write(tmp_path / "data", 'y,a,b\n9,,\n1,"a,\nb",2\n,x,3\n')
    config = {"input_fields": declare("y:INT64 a b:FLOAT"), "tasks": {"y": {}}, "key_fields": [], "preprocess": {}}
    with pytest.raises(DataError, match="data, line 5.*'y'"):
        shards(tmp_path, **config)
    rows, _ = shards(tmp_path, **config, ignore_data_errors=True, max_rejected_fraction=0.5)
    assert (rows.written, rows.rejected) == (2, 1)


def test_a_corpus_needs_no_fields_and_no_tasks(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.arange(10, dtype=np.int32)
    config = {
        "inputs": str(tmp_path / "a.h5"),
        "input_type": "hdf5",
        "max_sequence_length": 4,
        "output": {"shuffle": False},
    }
    recprep.run(config, tmp_path / "out", workers=1)
    features, _, _ = next(iter(recprep.load(tmp_path / "out", shuffle=False)))
    assert features["labels"].numpy().tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]


@needs_public
@pytest.mark.parametrize(
    ("name", "labels", "rows"),
    [
        ("criteo/criteo_sample.txt", [], 200),
        ("sessions/data.parquet", ["user_age"], 1000),
        ("parquet/list_columns.parquet", [], 3),
    ],
)
def test_an_inferred_config_runs_as_it_is(tmp_path, name, labels, rows):
    config = write(tmp_path / "job.yaml", draft_config(str(PUBLIC / name), labels).text())
    assert recprep.run(config, tmp_path / "out", workers=1).rows.written == rows


def test_a_spreadsheets_title_and_empty_rows_are_passed_over(tmp_path):
    write(tmp_path / "a.csv", "Clicks in May;\n;\nid;label\n7;1\n;\n8;0\n;\n")
    config = {"inputs": str(tmp_path / "a.csv"), "input_fields": declare("id:INT64 label:INT64")}
    assert recprep.run(config | {"tasks": {"label": {}}}, tmp_path / "labelled").rows.written == 2


@pytest.mark.parametrize("save", [pq.write_table, orc.write_table, feather.write_feather])
@pytest.mark.parametrize("spoil", [lambda data: data[:-9], lambda data: bytes(len(data))])
def test_a_file_that_tells_nothing_of_its_rows_counts_as_its_neighbours_do(tmp_path, save, spoil):
    for name in "abc":
        save(pa.table({"n": [0] * 20_000}), str(tmp_path / f"{name}.log"))
    (tmp_path / "a.log").write_bytes(spoil((tmp_path / "a.log").read_bytes()))
    job = {"inputs": str(tmp_path / "*.log"), "input_fields": fields(n="INT64"), "ignore_data_errors": True}
    with pytest.raises(recprep.DataError, match=r"behind damage: about (19,\d{3}|20,000)"):
        run(job, tmp_path / "out")


def test_a_small_decimal_as_text_has_no_exponent(tmp_path):
    numbers = pa.array([Decimal(0), Decimal("0.00000012"), None, Decimal(17)], pa.decimal128(38, 10))
    pq.write_table(pa.table({"n": numbers}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", "n").columns["n"] == [b"0.0000000000", b"0.0000001200", None, b"17.0000000000"]
