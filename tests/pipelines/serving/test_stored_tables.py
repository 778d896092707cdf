import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import recprep
from recprep.pipelines.job import commit
from recprep.pipelines.sources import base
from recprep.transforms.plan import serving
from tests import support
from tests.pipelines.report import logs
from tests.pipelines.serving.test_signatures import call

USERS, ITEMS = [1, 2, 1, 2, 3, 3], ["item-0", "item-1", "item-2", "unknown", None, "item-3"]


def config(folder, **section):
    items = {
        "id": ["item-0", "item-1", "item-2", "item-3"],
        "seller": ["secret-a", "secret-b", "secret-a", None],
        "shop": [7, 8, 9, 7],
        "price": pa.array([1.5, None, 3, 4], pa.float32()),
        "tags": [[1, 2], [], [3], None],
    }
    tables = {"items": items, "shops": {"shop": [7, 8], "stars": [4, 5]}}
    tables = {name: support.table_config(folder / name, columns) for name, columns in tables.items()}
    tables = {name: {key: table[key] for key in ("inputs", "input_fields")} for name, table in tables.items()}
    tables["items"]["input_fields"][3]["default_val"] = 9
    job = support.table_config(folder / "in", {"user": USERS, "item": ITEMS}, tables=tables, serving=section)
    job["input_fields"][1]["default_val"] = "item-1"
    chains = {"seller": [{"hash": {"buckets": 99}}], "user": [{"cross": {"with": "stars", "buckets": 99}}]}
    return job | {
        "joins": [
            {"table": "items", "by": {"item": "id"}, "fields": ["seller", "shop", "price", "tags"]},
            {"table": "shops", "by": "shop", "fields": ["stars"]},
        ],
        "preprocess": {
            "features": chains,
            "drop_features": ["item", "shop"],
            "downcast": {"features": {"price": "float16"}},
        },
    }


def test_a_request_gives_only_the_key(tmp_path, capsys):
    manifest = support.run(config(tmp_path, context="user", tables=["items", "shops"]), out := tmp_path / "out")
    assert list(manifest.serving_inputs) == ["user", "item"]
    graph, stored = tf.saved_model.load(str(out / "serving")), support.read_all(out)[0]
    assert np.ravel(stored["price"]).tolist() == [1.5, 9, 3, 9, 9, 4]
    assert np.ravel(stored["stars"]).tolist() == [4, 5, 0, 0, 5, 4]
    items = [[item or recprep.MISSING["bytes"]] for item in ITEMS]
    support.assert_serves(call(graph, "tensors", {"user": np.c_[USERS], "item": items}), stored)
    examples = [support.example(user=user, item=item) for user, item in zip(USERS, ITEMS, strict=True)]
    support.assert_serves(call(graph, "serving_default", {"examples": examples}), stored)
    own = {name: values for name, values in stored.items() if name != "user"}
    support.assert_serves(call(graph, "candidates", {"item": items}), own)
    assert call(graph, "rank", {"user": [[1]], "item": items})["user"][2] == stored["user"][2]

    assert logs.command(capsys, "verify", out)[0] == 0
    files = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"secret-" not in files and b"item-2" not in files


def test_a_table_that_is_not_joined_is_refused(tmp_path):
    with pytest.raises(recprep.ConfigError, match="serving.tables: .* no table 'item'. Did you mean 'items'"):
        support.run(config(tmp_path, tables="item"), tmp_path / "out")


def test_a_table_that_is_too_large_is_refused_before_the_last_task(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "MAX_TABLE_BYTES", 100)
    monkeypatch.setattr(commit, "_stage_dataset", None)
    with pytest.raises(recprep.DataError, match="tables: 'items' takes at least 1.. bytes, and the limit is 100"):
        support.run(config(tmp_path, tables="items"), tmp_path / "out")


def test_lists_and_texts_count_against_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "MAX_TABLE_BYTES", 5000)
    with pytest.raises(recprep.DataError, match="tables: 'items' takes at least .* the limit is 5,000"):
        support.run(wide_config(tmp_path)[0], tmp_path / "out")


def wide_config(folder, rows=90):
    """A table in three files, with every kind of column."""
    items = {
        "item": list(range(rows)),
        "title": [None if n == 70 else f"title {n}" * (n % 3) for n in range(rows)],
        "words": [[f"word {n}"] * (n % 4) for n in range(rows)],
        "vector": [[n + 0.125] * 8 for n in range(rows)],
        "half": pa.array(np.arange(rows), pa.float32()),
        "flag": [n % 2 == 0 for n in range(rows)],
    }
    table = support.table_config(folder / "items", items, files=3)
    table = {key: table[key] for key in ("inputs", "input_fields")}
    asked = [*range(rows + 1)][::-1]
    job = support.table_config(folder / "in", {"item": asked}, tables={"items": table}, serving={"tables": ["items"]})
    job["joins"] = [{"table": "items", "by": "item", "fields": list(items)[1:]}]
    return job | {"preprocess": {"downcast": {"features": {"half": "bfloat16"}}}}, asked


def test_a_table_is_stored_once_for_every_way_of_serving(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 16)
    job, asked = wide_config(tmp_path)
    support.run(job, out := tmp_path / "out")
    served = [path for folder in ("serving", "transform") for path in (out / folder).rglob("*") if path.is_file()]
    assert sum(path.read_bytes().count(b"title 88") for path in served) == 1
    assert sum(path.read_bytes().count(np.full(8, 88.125, np.float32).tobytes()) for path in served) == 1

    stored, request = support.read_all(out)[0], {"item": np.c_[asked]}
    transformer = pickle.loads(pickle.dumps(recprep.transformer(out)))
    assert transformer.columns({"item": [88, 999]})["title"].to_pylist() == [b"title 88", b""]
    exported = recprep.export(
        lambda given: tf.reduce_max(given["vector"], 1), out, tmp_path / "model", features=["vector"]
    )
    assert sum(path.read_bytes().count(b"title 88") for path in Path(exported).rglob("*") if path.is_file()) == 1
    graph = tf.saved_model.load(str(out / "serving"))
    shutil.rmtree(out)
    support.assert_serves(call(graph, "tensors", request), stored)
    # TensorFlow Serving loads a model as a session does.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], exported).signature_def["tensors"]
        scores = session.run(signature.outputs["score"].name, {signature.inputs["item"].name: [[88], [3]]})
    assert scores.tolist() == [88.125, 3.125]


def test_a_table_may_change_while_rows_are_pending(tmp_path, capsys):
    def table(folder, columns):
        declared = support.fields(**{name: "TIME" if name == "time" else "INT64" for name in columns})
        return {"inputs": support.table_config(folder, columns)["inputs"], "input_fields": declared}

    for day in (0, 1):
        folder, start = tmp_path / str(day), 1_700_000_000_000 + day * 86_400_000
        log = table(folder / "in", {"time": [start, start + 60_000], "item": [1, 1]}) | {"time": "time"}
        job = log | {
            "keep_state": True,
            "wait_for_late": "0s",
            "tables": {"clicks": log, "items": table(folder / "items", {"item": [1], "price": [5 + day]})},
            "tasks": {"clicked": {"events": {"table": "clicks", "by": "item", "within": "10s"}}},
            "joins": [{"table": "items", "by": "item", "fields": ["price"]}],
            "serving": {"tables": ["items"]},
            "preprocess": {"drop_features": ["time"]},
            "output": {"shuffle": False},
        }
        support.run(job, out := folder / "out", continue_from=tmp_path / "0/out" if day else None)
    assert np.ravel(support.read_all(out)[0]["price"]).tolist() == [5, 6]
    assert call(tf.saved_model.load(str(out / "serving")), "tensors", {"item": [[1]]})["price"] == 6
    assert logs.command(capsys, "verify", out)[0] == 0
