"""Both layouts hold every kind of column exactly, and the columnar one is what docs/format.md says."""

import json
import os
import struct
import subprocess
import sys

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from recprep import arrays, cli, load
from recprep.pipelines.dataset.layouts.columnar import ColumnarEncoder
from recprep.pipelines.dataset.layouts.columnar_format import BLOCK_BYTES, MAX_BLOCK_ROWS
from recprep.pipelines.dataset.layouts.shard_writer import ShardWriter
from recprep.pipelines.reader.tf import columnar
from recprep.schemas.features import Feature, Schema
from recprep.schemas.output import Output
from recprep.transforms.core.arrow import arrow_type
from tests import support
from tests.pipelines.reader.datasets import BITS, EVERY_KIND, LAYOUTS, as_lists, flat, ids, numbered, random_rows, write


def encoded(schema, batches):
    encoder = ColumnarEncoder(schema)
    return [bytes(record) for rows in batches for record in encoder.encode(rows)] + list(map(bytes, encoder.finish()))


def read_by_the_documentation(payload, schema):
    count = sum(1 + feature.ragged + (feature.dtype == "bytes") for feature in schema.columns.values())
    rows, *header = struct.unpack_from(f"<{1 + 2 * count}i", payload)
    ends = 4 + 8 * count + np.cumsum(header[:count])
    assert ends[-1] == len(payload)
    stored = ((payload[end - header[at] : end], header[count + at]) for at, end in enumerate(ends))

    def integers():
        data, width = next(stored)
        return np.frombuffer(data, f"<i{width}").tolist()

    def divided(items, lengths):
        return [items[end - length : end] for end, length in zip(np.cumsum(lengths, dtype=int), lengths, strict=True)]

    columns = {}
    for name, feature in schema.columns.items():
        row_lengths = integers() if feature.ragged else [feature.length] * rows
        if feature.dtype == "bytes":
            value_lengths = integers()
            values = divided(next(stored)[0], value_lengths)
        else:
            values = (
                integers() if feature.dtype == "int64" else list(np.frombuffer(next(stored)[0], BITS[feature.dtype]))
            )
        columns[name] = divided(values, row_lengths)
    return columns


@pytest.mark.parametrize(
    ("read", "layout", "compression", "loose"),
    [
        *((arrays, layout, compression, 0) for layout in LAYOUTS for compression in ("gzip", "snappy")),
        (load, "example", "snappy", 0),
        (load, "columnar", "snappy", 64),
        (load, "parquet", "none", 1),
    ],
)
def test_every_dtype_and_shape_round_trips_bit_for_bit(tmp_path, monkeypatch, read, layout, compression, loose):
    monkeypatch.setattr(columnar, "_MAX_LOOSE_COLUMNS", loose)
    monkeypatch.setattr("recprep.pipelines.reader.tf.layouts._MOST_COLUMNS_SPREAD_EARLY", loose)
    rows, expected = random_rows(EVERY_KIND, 300)
    write(tmp_path, EVERY_KIND, rows, [1, 0, 200, 1, 98], layout, compression)
    found = as_lists(read(tmp_path, batch_size=64), EVERY_KIND)
    position = {tuple(row): at for at, row in enumerate(expected["float32/21"])}
    order = [position[tuple(row)] for row in found["float32/21"]]
    assert order != sorted(order) == list(range(300))
    assert found == {name: [column[at] for at in order] for name, column in expected.items()}


LONG = Schema(
    features={dtype: Feature(dtype, 512) for dtype in BITS} | {"few": Feature("int64", cardinality=9)}, labels={}
)


def long_rows(largest):
    """Ten rows, whose integers need the width of `largest`."""
    rows, expected = random_rows(LONG, 10, seed=largest)
    expected |= {
        "int64": (largest - np.arange(5120).reshape(10, -1) % 99).tolist(),
        "few": [[n % 9] for n in range(10)],
    }
    changed = {"int64": pa.array(expected["int64"], arrow_type("int64", 512)), "few": np.arange(10) % 9}
    return pa.record_batch({name: changed.get(name, rows[name]) for name in expected}), expected


@pytest.mark.parametrize("layouts", [["columnar"] * 4, ["columnar", "example", "parquet", "columnar"]])
def test_long_rows_of_every_width_share_a_batch(tmp_path, layouts):
    days = [long_rows(largest) for largest in (100, 30_000, 2**31 - 1, 2**40)]
    folders = [write(tmp_path / str(n), LONG, days[n][0], [10], layout) for n, layout in enumerate(layouts)]
    found = as_lists(load(folders, batch_size=7, shuffle=False), LONG)
    assert found == {name: [row for _, expected in days for row in expected[name]] for name in found}


def test_days_of_other_layouts_and_cardinalities_are_read_as_they_are(tmp_path):
    def day(layout, first_id, cardinality):
        features = {f"x{n}": Feature("float32", scalar=n < 2) for n in range(5)}
        schema = Schema(features=features | {"id": Feature("int64", cardinality=cardinality)}, labels={})
        columns = {name: np.float32([n, first_id]) for n, name in enumerate(features)} | {"id": [first_id, 0]}
        return write(tmp_path / layout, schema, pa.record_batch(columns), [2], layout)

    days = [day("example", 2**32, None), day("columnar", 5, 9)]
    [(features, _, _)] = load(days, batch_size=4, shuffle=False)
    assert features["id"].numpy().tolist() == [[2**32], [0], [5], [0]]
    assert features["x1"].numpy().tolist() == [1, 2**32, 1, 5] and features["x4"].numpy().tolist()[::2] == [[4], [4]]


def test_an_id_that_int32_cannot_hold_is_never_cut_short(tmp_path):
    def read(value, cardinality):
        schema = Schema(features={"id": Feature("int64", cardinality=cardinality)}, labels={})
        folder = write(tmp_path / str(cardinality), schema, pa.record_batch({"id": [value]}), [1], "columnar")
        return as_lists(load(folder), schema)["id"]

    assert read(2**31 - 1, 2**31) == [[2**31 - 1]] and read(2**31, 2**31 + 1) == [[2**31]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="beyond the cardinality"):
        read(2**31, 9)


def test_lists_and_strings_that_are_all_empty(tmp_path, layout, read):
    features = {dtype: Feature(dtype, -1) for dtype in ("int64", "bytes", "bfloat16", "bool")}
    schema = Schema(features=features | {"text": Feature("bytes")}, labels={})
    columns = {dtype: pa.array([[]] * 3, arrow_type(dtype, -1)) for dtype in features}
    write(tmp_path, schema, pa.record_batch(columns | {"text": pa.array([b""] * 3, pa.large_binary())}), [3], layout)
    assert as_lists(read(tmp_path), schema) == dict.fromkeys(features, [[]] * 3) | {"text": [[b""]] * 3}


def test_all_layouts_shuffle_alike(tmp_path):
    options = {"batch_size": 3000, "examples_shuffle_buffer_size": 5000, "subset": "0.1-1"}
    example, columnar, parquet = (
        ids(arrays(numbered(tmp_path / each, [9000, 7000], layout=each), **options)) for each in LAYOUTS
    )
    assert example == columnar == parquet
    assert sorted(flat(example)) == list(range(1600, 16000))


def test_a_columnar_record_is_as_documented(tmp_path):
    rows, expected = random_rows(EVERY_KIND, 50)
    write(tmp_path, EVERY_KIND, rows, [50], "columnar")
    [payload] = tf.data.TFRecordDataset(str(tmp_path / "train/00000.tfrecord"), "GZIP").as_numpy_iterator()
    assert read_by_the_documentation(payload, EVERY_KIND) == expected


def test_a_shard_of_format_version_1_stays_readable(tmp_path):
    schema = Schema(
        features={"ids": Feature("int64", -1), "word": Feature("bytes"), "x": Feature("float32")}, labels={}
    )
    values = {"ids": [[1, 300], []], "word": [b"a", b"bc"], "x": [1.0, -2.0]}
    rows = pa.record_batch({n: pa.array(values[n], arrow_type(f.dtype, f.length)) for n, f in schema.columns.items()})
    header = struct.pack("<11i", 2, 2, 4, 2, 3, 8, 1, 2, 1, 1, 4)
    [record] = encoded(schema, [rows])
    assert record[12:-4] == header + bytes.fromhex("0200 01002c01 0102 616263 0000803f000000c0")
    [(features, _, _)] = load(write(tmp_path, schema, rows, [2], "columnar"), shuffle=False)
    assert features["ids"].to_list() == values["ids"]
    assert features["word"].numpy().ravel().tolist() == values["word"]


def test_integers_take_their_narrowest_width_in_each_block(tmp_path, read):
    edges = {1: [127, -128], 2: [128, -129, 2**15 - 1], 4: [2**15, -(2**31)], 8: [2**31, -(2**63), 2**63 - 1]}
    values = np.repeat([value for values in edges.values() for value in values], MAX_BLOCK_ROWS)
    schema = Schema(features={name: Feature("int64", scalar=True) for name in "ab"}, labels={})
    rows = pa.record_batch({"a": values, "b": values[::-1].copy()})
    widths = [struct.unpack_from("<5i", record, 12)[3] for record in encoded(schema, [rows])]
    assert widths == [width for width, values in edges.items() for _ in values]
    [(features, _, _)] = read(write(tmp_path, schema, rows, [len(rows)], "columnar"), None, len(rows), shuffle=False)
    np.testing.assert_array_equal([features["a"], features["b"][::-1]], [values, values])


@pytest.mark.parametrize("step", [1, 7, 64])
def test_long_rows_give_bounded_records_however_they_are_batched(step):
    schema = Schema(features={"history": Feature("float32", -1), "text": Feature("bytes")}, labels={})
    sizes = np.random.default_rng(0).integers(0, 60_000, 150)
    history = pa.array([np.full(size, size, np.float32) for size in sizes], arrow_type("float32", -1))
    rows = pa.record_batch({"history": history, "text": pa.array(map(bytes, sizes), pa.large_binary())})
    records = encoded(schema, [rows.slice(first, step) for first in range(0, len(rows), step)])
    assert records == encoded(schema, [rows])
    assert len(records) > 4
    assert max(map(len, records)) < BLOCK_BYTES + 5 * 60_000 + 1000


def test_wide_rows_give_bounded_records():
    schema = Schema(features={"image": Feature("uint8", 1_500_000)}, labels={})
    rows = pa.record_batch({"image": pa.FixedSizeListArray.from_arrays(np.zeros(7_500_000, np.uint8), 1_500_000)})
    assert [struct.unpack_from("<i", record, 12)[0] for record in encoded(schema, [rows])] == [2, 2, 1]


READ_IN_WAYS_THAT_JOIN_TABLES = """
import sys, recprep
from recprep.pipelines.reader.tf import rows
rows._RUN_BYTES = 1
resumed = {"rank": 1, "world_size": 2, "start": 3, "last_batch": "carry", "file_batch_size": 2}
for options in {"shuffle": False}, resumed, {"cache": True, "subset": "0.1-0.9", "examples_shuffle_buffer_size": 3072}:
    print(sum(1 for _ in recprep.load(sys.argv[1], batch_size=1536, epochs=2, **options)))
"""


def test_columnar_blocks_are_joined_without_log_noise(tmp_path):
    """In a process of its own, since the tests turn TensorFlow's log off."""
    features = dict.fromkeys("ab", Feature("int64")) | dict.fromkeys("cdefg", Feature("float32"))
    schema = Schema(features=features, labels={"click": Feature("float32")})
    write(tmp_path, schema, random_rows(schema, 2 * MAX_BLOCK_ROWS + 640)[0], [2 * MAX_BLOCK_ROWS, 640], "columnar")
    command, logging = [sys.executable, "-c", READ_IN_WAYS_THAT_JOIN_TABLES, tmp_path], {"TF_CPP_MIN_LOG_LEVEL": "2"}
    ended = subprocess.run(command, env=os.environ | logging, capture_output=True, text=True)
    assert ended.stdout.split() == ["22", "19", "18"] and "SubBuffer" not in ended.stderr, ended.stderr


@pytest.mark.parametrize("layout", ["parquet", "example"])
def test_parquet_and_snappy_bytes_depend_on_the_rows_alone(tmp_path, layout):
    schema = Schema(features={"id": Feature("int64"), "list": Feature("int64", -1), "x": Feature("bool", 3)}, labels={})
    rows, shards = random_rows(schema, 70_000)[0], []
    for step in 70_000, 999:
        with ShardWriter(f"{tmp_path}/shard", schema, Output(layout=layout, compression="snappy")) as writer:
            for first in range(0, len(rows), step):
                writer.write(rows.slice(first, step))
            shards.append(writer.finish())
    assert shards[0] == shards[1]
    if layout == "example":
        assert tf.data.TFRecordDataset(f"{tmp_path}/shard", "SNAPPY").batch(10**5).get_single_element().shape == [
            70_000
        ]


def test_other_tools_open_parquet_shards_as_they_are(tmp_path):
    features = {"a.b": Feature("bfloat16", 2), "half": Feature("float16"), "ids": Feature("int64", -1)}
    schema = Schema(features=features, labels={"click": Feature("int64")})
    bits = [[0x3FC0, 0xC000]]
    values = {"a.b": bits, "half": np.float16([0.25]), "ids": [[7, 8]], "click": [1], "weight/click": [2.0]}
    rows = pa.record_batch({n: pa.array(values[n], arrow_type(f.dtype, f.length)) for n, f in schema.columns.items()})
    path = write(tmp_path, schema, rows, [1], "parquet", None) / "train/00000.tfrecord"
    expected = [{"a.b": [1.5, -2.0], "half": 0.25, "ids": [7, 8], "click": 1, "weight/click": 2.0}]
    assert polars.read_parquet(path).to_dicts() == pq.read_table(path).to_pylist() == expected
    assert pq.read_metadata(path).row_group(0).column(0).compression == "SNAPPY"


@pytest.mark.parametrize(
    ("output", "suffix"), [({"layout": "parquet"}, ".parquet"), ({"compression": "snappy"}, ".snappy")]
)
def test_a_job_writes_and_the_commands_accept_them(tmp_path, output, suffix):
    columns = {"x": [n / 4 for n in range(50)], "tags": [["a"] * (n % 3) for n in range(50)], "label": [0, 1] * 25}
    config = support.table_config(tmp_path / "log", columns, output=output)
    (tmp_path / "job.yaml").write_text(json.dumps(config))
    written = support.run(config, out := tmp_path / "out")
    assert all(shard.path.endswith(suffix) for shard in written.splits["train"].shards)
    assert sorted(x for features, _, _ in arrays(out) for x in features["x"].ravel()) == columns["x"]
    for command in ["verify", out], ["inspect", out], ["diff", out, out], ["advise", tmp_path / "job.yaml"]:
        assert cli.execute(list(map(str, command))) == 0
