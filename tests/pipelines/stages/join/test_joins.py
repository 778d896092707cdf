"""Whole jobs against plain loops, however the work is divided."""

import apache_beam as beam
import pytest

from recprep import pipelines
from recprep.pipelines.stages import phase
from recprep.pipelines.stages.join import answer, attach, results
from recprep.pipelines.stages.read import units
from recprep.pipelines.stages.shuffle import group, merge, regroup, runs
from tests.pipelines.stages.join import oracle
from tests.pipelines.stages.join.logs import CONFIG, LOG, START, job, random_logs, rows_of, written
from tests.support import fields, read_all, run, shard_bytes


def assert_as_expected(folder, manifest, config, data):
    rows, pending = oracle.expected(config, data)
    assert rows_of(folder) == oracle.as_stored(rows, manifest.schema)
    left_out = manifest.rows.filtered + manifest.rows.unlabelled
    assert (manifest.rows.pending, left_out) == (pending, len(data["rows"]) - pending - len(rows))


@pytest.fixture
def little_memory(monkeypatch):
    """Every table is sorted, every key is too large for memory, and runs and chunks are of a few rows."""
    for module, name, value in [
        (results, "BROADCAST_BYTES", 0),
        (answer, "SWEEP_BYTES", 12_000),
        (answer, "PART_BYTES", 4000),
        (runs, "_BLOCK_BYTES", 700),
        (runs, "_BLOCK_BYTES_A_COLUMN", 1),
        (merge, "MERGE_BYTES", 1500),
        (units, "_MIN_BYTES", 1),
        (group, "FAN_IN", 2),
        (phase, "CREW", 3),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    return folder, job(folder, CONFIG, random_logs(0))


def test_every_kind_of_join(finished):
    (folder, manifest), data = finished, random_logs(0)
    assert_as_expected(folder, manifest, CONFIG, data)
    assert (manifest.tables["shops"].read, manifest.tables["shops"].filtered) == (6, 1)
    seen = [row for row in data["rows"] if row["price"] != 3]
    items = manifest.joins["joins.0"]
    assert (items.rows, items.matched) == (len(seen), sum(row["item"] in range(6) for row in seen))


def test_the_same_in_little_memory(tmp_path, little_memory, monkeypatch):
    monkeypatch.setattr(regroup, "_SMALL_JOB_BYTES", 0)
    manifest = job(tmp_path, CONFIG, data := random_logs(1, rows=80), files=3)
    assert_as_expected(tmp_path, manifest, CONFIG, data)


def test_no_row_sees_its_future(tmp_path, monkeypatch, finished):
    monkeypatch.setattr(attach, "_JOINED_BYTES", 1000)
    data, other, cut = random_logs(0), random_logs(3), START + 25_000
    for name in ("rows", "clicks"):
        data[name] = [row for row in data[name] if row["time"] < cut or (name == "rows" and row["time"] == cut)]
        data[name] += [row | {"id": -1} for row in other[name] if row["time"] >= cut]
    job(tmp_path, CONFIG, data)
    before, after = (
        [row | {"clicked": 0, "spent": 0} for row in rows_of(folder) if row["time"] <= cut and row["id"] >= 0]
        for folder in (finished[0], tmp_path)
    )
    assert before == after and len(before) > 50


def test_rows_from_a_pcollection_give_the_same_shards(tmp_path):
    config = written(tmp_path, CONFIG | {"joins": CONFIG["joins"][4:5], "preprocess": {}}, random_logs(4), files=2)
    run(config, tmp_path / "run")
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | pipelines.ReadRows(config) | beam.Map(lambda batch: batch)
        _ = rows | pipelines.Transform(config) | pipelines.WriteDataset(config, tmp_path / "own")
    assert shard_bytes(tmp_path / "own") == shard_bytes(tmp_path / "run")


def test_sessions_of_joined_rows_are_split_by_their_last_time(tmp_path, little_memory):
    config = {
        "input_fields": fields(id="INT64", time="TIME", user="STRING", item="INT64"),
        "time": "time",
        "tables": {"items": CONFIG["tables"]["items"]},
        "joins": [{"table": "items", "by": "item", "fields": ["shop"]}],
        "preprocess": {"filter": [{"field": name, "op": "present"} for name in ("user", "shop")]},
    }
    data = random_logs(5, rows=150)
    sessions = []
    for row in sorted(oracle.expected(config, data)[0], key=lambda row: (row["user"], oracle.place(row))):
        last = sessions[-1][-1] if sessions else {"user": None}
        if last["user"] != row["user"] or row["time"] - last["time"] > 1000 or len(sessions[-1]) == 9:
            sessions.append([])
        sessions[-1].append(row)
    sessions = sorted((each for each in sessions if len(each) > 1), key=lambda each: each[-1]["id"])
    config |= {
        "sessions": {"by": "user", "gap": "1s", "min_length": 2, "max_length": 9},
        "splits": {"time": "time", "until": {"train": START + 30_000, "test": None}},
        "output": {"shuffle": False},
    }
    rows = job(tmp_path, config, data, files=2).rows
    for split, late in (("train", False), ("test", True)):
        assert [(row["id"], row["shop"]) for row in rows_of(tmp_path, split)] == [
            ([row["id"] for row in each], [row["shop"].encode() for row in each])
            for each in sessions
            if (each[-1]["time"] >= START + 30_000) == late
        ]
    assert (rows.written, rows.merged) == (len(sessions), sum(map(len, sessions)) - len(sessions))


def test_leave_last_counts_only_the_rows_that_are_written(tmp_path):
    config = {
        "input_fields": LOG,
        "time": "time",
        "tables": {"clicks": {"input_fields": LOG, "time": "time"}},
        "tasks": {"clicked": CONFIG["tasks"]["clicked"]},
        "preprocess": {"filter": [{"field": "clicked", "value": 1}]},
        "splits": {"leave_last": {"by": "user", "test": 2, "valid": 1}},
    }
    job(tmp_path, config, data := random_logs(6, rows=300))
    rows = sorted(oracle.expected(config, data)[0], key=oracle.place)
    ids = [[row["id"] for row in rows if row["user"] == user] for user in "abcd"]
    for split, part in (("train", slice(-3)), ("valid", slice(-3, -2)), ("test", slice(-2, None))):
        assert {row["id"] for row in rows_of(tmp_path, split)} == {each for some in ids for each in some[part]}


@pytest.mark.parametrize("held_whole", [True, False])
def test_vectors_defaults_and_a_label_come_from_a_table(tmp_path, monkeypatch, held_whole):
    monkeypatch.setattr(results, "BROADCAST_BYTES", held_whole << 20)
    key = [{"input_name": "item", "input_type": "INT64", "ignore_val": -1, "default_val": 2}]
    columns = fields(new="BOOL", vector=("FLOAT", 3), sold="INT64")
    columns[2] |= {"default_val": 0}
    config = {
        "input_fields": key + fields(new="BOOL"),
        "tables": {"items": {"input_fields": key + columns}},
        "joins": [{"table": "items", "by": ["item", "new"], "fields": ["vector", "sold"]}],
        "tasks": {"sold": {}},
        "preprocess": {"truncate_and_slice": {"features": {"vector": {"truncation": 2}}}},
        "output": {"shuffle": False},
    }
    items = [{"item": 1, "new": True, "vector": [1, 2, 3], "sold": 7}, {"new": True, "vector": [4, 5, 6], "sold": 8}]
    rows = [{"item": item, "new": new} for item, new in ((1, True), (1, False), (-1, True), (1, None))]
    job(tmp_path, config, {"rows": rows, "items": items})
    features, labels, _ = read_all(tmp_path / "out")
    assert features["vector"].tolist() == [[1, 2], [0, 0], [4, 5], [0, 0]]
    assert labels["sold"].tolist() == [[7], [0], [8], [0]]
