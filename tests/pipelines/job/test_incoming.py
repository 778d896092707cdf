"""Rows from the user's own PCollection."""

import apache_beam as beam
import pyarrow as pa
import pytest

import recprep
from tests.support import run, shard_bytes, table_config

ROWS = [
    {"id": n, "user": {"city": "ab"[n % 2]}, "tags": ["x"] * (n % 3), "label": int(n % 10 == 0)}
    | ({"x": n / 2} if n % 4 else {})
    for n in range(1, 400)
]


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("incoming")
    columns = {name: pa.Table.from_pylist(ROWS).flatten()[name] for name in ("id", "user.city", "tags", "x", "label")}
    steps = {"downsample_negatives": {"keep_rate": 0.5}, "features": {"x": ["z_score"], "tags": ["vocabulary"]}}
    job = table_config(folder / "in", columns, key_fields=["id"], preprocess=steps, output={})
    run(job, folder / "out")
    del job["inputs"]
    return job, shard_bytes(folder / "out")


@pytest.mark.parametrize(
    "rows",
    [
        lambda: beam.Create(ROWS[::-1]),
        lambda: lambda pipeline: pipeline | beam.Create(pa.Table.from_pylist(ROWS).to_batches(50)),
        lambda: beam.Pipeline() | beam.Create(ROWS),
    ],
)
def test_a_pcollection_gives_the_same_shards_as_files(tmp_path, from_files, rows):
    job, expected = from_files
    run(job, tmp_path, rows=rows())
    assert shard_bytes(tmp_path) == expected


def test_mistakes(tmp_path, from_files):
    job, _ = from_files
    with pytest.raises(recprep.ConfigError, match="key_fields: rows from a PCollection"):
        run(job | {"key_fields": []}, tmp_path, rows=beam.Create(ROWS))
    with pytest.raises(recprep.DataError, match="'id'"):
        run(job, tmp_path, rows=beam.Create([*ROWS, {"id": "one", "label": 0}]), workers=1)


def test_rows_are_joined_with_a_table(tmp_path):
    (tmp_path / "items.csv").write_text("item,price\n1,10\n2,20\n")
    item, price = ({"input_name": name, "input_type": "INT64"} for name in ("item", "price"))
    job = {
        "input_fields": [item],
        "key_fields": ["item"],
        "tables": {"items": {"inputs": str(tmp_path / "items.csv"), "input_fields": [item, price]}},
        "joins": [{"table": "items", "by": "item", "fields": ["price"]}],
    }
    run(job, tmp_path / "out", rows=beam.Create([{"item": 2}, {"item": 1}]))
    [(features, _, _)] = recprep.arrays(tmp_path / "out", batch_size=2)
    assert dict(zip(features["item"].ravel(), features["price"].ravel(), strict=True)) == {1: 10, 2: 20}
