"""The order, sizes and bytes of shards."""

import gzip
import itertools

import google_crc32c
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import recprep
from recprep.pipelines.dataset.layouts import deflate
from recprep.pipelines.stages.read import units
from recprep.pipelines.stages.shuffle import merge, runs
from recprep.schemas.errors import DataError
from tests.support import fields, read_all, run, shard_bytes, table_config

COUNT = 10_000


@pytest.fixture(autouse=True)
def small_units(monkeypatch):
    """Makes this small input take many units, runs and segments."""
    monkeypatch.setattr(units, "_MIN_BYTES", 10_000)
    monkeypatch.setattr(merge, "MERGE_BYTES", 50_000)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    random = np.random.default_rng(0)
    columns = {
        "id": np.arange(COUNT),
        "user": [f"u{each}" for each in random.integers(0, 500, COUNT)],
        "seen": pa.array([list(range(each % 4)) for each in range(COUNT)]),
        "x": random.normal(1e3, 1, COUNT),
        "label": np.arange(COUNT) >= COUNT // 2,
    }
    return table_config(tmp_path_factory.mktemp("in"), columns, files=7)


@pytest.mark.parametrize(
    "output", [{"shuffle": False}, {"num_shards": 3}, {"layout": "columnar", "shard_size": "100kB"}]
)
def test_one_and_several_workers_write_the_same_bytes(tmp_path, job, output):
    chains = {
        "x": ["z_score"],
        "user": ["vocabulary"],
        "q": {"from": "x", "operations": {"bucketize": {"quantiles": 9}}},
    }
    job = job | {"output": output, "preprocess": {"downsample_negatives": {"keep_rate": 0.5}, "features": chains}}
    manifests = [run(job, tmp_path / str(workers), workers=workers) for workers in (1, 2, 5)]
    assert manifests[0].splits == manifests[1].splits == manifests[2].splits
    written = shard_bytes(tmp_path / "1")
    assert len(written) > 2 and written == shard_bytes(tmp_path / "2") == shard_bytes(tmp_path / "5")
    for shard in manifests[0].splits["train"].shards:
        assert (shard.bytes, shard.crc32c) == (len(written[shard.path]), google_crc32c.value(written[shard.path]))


@pytest.mark.parametrize("kind", ["csv", "tfrecord"])
def test_one_gzip_file_is_shared_out_and_keeps_its_rows_places(tmp_path, kind):
    ids, path = np.random.default_rng(0).integers(10**12, size=COUNT).tolist(), tmp_path / f"log.{kind}.gz"
    if kind == "csv":
        path.write_bytes(gzip.compress("".join(f"{each},1\n" for each in ["id", *ids, "x"]).encode()))
    else:
        with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
            for values in [*([each] for each in ids), [1, 2]]:
                writer.write(
                    tf.train.Example(
                        features={"feature": {"id": {"int64_list": {"value": values}}}}
                    ).SerializeToString()
                )
    config = {"inputs": str(path), "input_fields": fields(id="INT64"), "output": {"shuffle": False}}
    with pytest.raises(DataError, match=rf"log\.{kind}\.gz, " + (f"line {COUNT + 2}" if kind == "csv" else "offset")):
        run(config, tmp_path / "out")
    manifest = run(config | {"ignore_data_errors": True}, tmp_path / "out")
    assert len(manifest.splits["train"].shards) > 3 and manifest.rows.rejected == 1
    assert read_all(tmp_path / "out")[0]["id"][:, 0].tolist() == ids
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=rf"log\.{kind}\.gz.* cut short"):
        run(config, tmp_path / "cut")


def test_the_shuffle_is_global_seeded_and_even(tmp_path, job, monkeypatch):
    job = job | {"output": {"num_shards": 8}}
    sizes = [shard.rows for shard in run(job, tmp_path / "a").splits["train"].shards]
    assert len(sizes) == 8 and max(sizes) - min(sizes) <= 6
    features, labels, _ = read_all(tmp_path / "a")
    ids = features["id"][:, 0]
    assert sorted(ids) == list(range(COUNT))
    assert features["seen"].row_lengths().numpy().tolist() == (ids % 4).tolist()
    assert np.abs(labels["label"].reshape(-1, 500).mean(axis=1) - 0.5).max() < 0.09
    assert abs(np.corrcoef(ids[1:], ids[:-1])[0, 1]) < 0.04

    run(job | {"seed": 1}, tmp_path / "b")
    assert abs(np.corrcoef(ids, read_all(tmp_path / "b")[0]["id"][:, 0])[0, 1]) < 0.04

    monkeypatch.setattr(units, "_MIN_BYTES", 10**9)
    monkeypatch.setattr(merge, "MERGE_BYTES", 10**9)
    monkeypatch.setattr(runs, "RUN_BYTES", 1)
    run(job, tmp_path / "c")
    assert shard_bytes(tmp_path / "c") == shard_bytes(tmp_path / "a")


@pytest.mark.parametrize("output", [{}, {"num_shards": 3, "compression": "none"}])
def test_unshuffled_output_keeps_the_order_of_files_and_rows(tmp_path, job, output):
    manifest = run(job | {"output": {"shuffle": False} | output}, tmp_path)
    assert read_all(tmp_path)[0]["id"][:, 0].tolist() == list(range(COUNT))
    if output:
        assert [shard.rows for shard in manifest.splits["train"].shards] == [3333, 3333, 3334]


def test_cluster_by_keeps_a_keys_rows_together(tmp_path, job):
    split = run(job | {"output": {"cluster_by": "user", "num_shards": 4}}, tmp_path).splits["train"]
    users = read_all(tmp_path)[0]["user"][:, 0]
    assert (len(users), split.order) == (COUNT, "clustered")
    changes = np.flatnonzero(users[1:] != users[:-1]) + 1
    assert len(changes) == len(set(users)) - 1
    assert set(np.cumsum([shard.rows for shard in split.shards[:-1]])) <= set(changes)


def test_an_empty_split_is_there_and_empty(tmp_path, job):
    manifest = run(job | {"splits": {"time": "id", "until": {"train": COUNT, "later": None}}}, tmp_path)
    assert manifest.splits["later"].rows == 0
    assert list(recprep.load(tmp_path, "later")) == []


@pytest.mark.parametrize("odd", [0, 1])
@pytest.mark.parametrize("size", [100, 3 << 20])
def test_a_compressor_that_differs_from_the_others_is_outvoted(monkeypatch, odd, size):
    def compressed(data):
        deflater, steps = deflate.Deflater(), range(0, size, 1 << 20)
        return b"".join(deflater.compress(data[at : at + (1 << 20)], at == steps[-1]) for at in steps)

    data = bytes(size // 2) + np.random.default_rng(0).integers(4, size=size // 2, dtype=np.uint8).tobytes()
    usual, made, new = compressed(data), itertools.count(), deflate.isal_zlib.compressobj
    monkeypatch.setattr(deflate.isal_zlib, "compressobj", lambda level, wbits: new(int(next(made) != odd), wbits=wbits))
    assert compressed(data) == usual and gzip.decompress(usual) == data
