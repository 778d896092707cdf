import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import recprep
from recprep.pipelines import storage
from recprep.pipelines.serving import versions
from recprep.pipelines.serving.model import export
from tests import support
from tests.pipelines.serving.server import Server
from tests.pipelines.serving.test_signatures import CONTEXT, ROWS, call, ranking, request


def ranker():
    inputs = {name: keras.Input([size], dtype="int64", name=name) for name, size in (("item", 1), ("recent", 2))}
    ids = keras.layers.Embedding(20, 3)(keras.ops.concatenate(list(inputs.values()), 1))
    hidden = keras.layers.Dropout(0.5)(keras.layers.Flatten()(ids))
    return keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))


def test_a_ranker_scores_raw_requests_without_recprep(shop, tmp_path):
    model, stored = ranker(), support.read_all(shop)[0]
    chances = model({name: stored[name] for name in model.input}).numpy()
    expected = chances * 0.1 / (chances * 0.1 + 1 - chances)
    version = export(model, shop, tmp_path / "ranker", calibrate=True)
    assert version == f"{tmp_path}/ranker/1" and [each.name for each in (tmp_path / "ranker").iterdir()] == ["1"]

    server = Server(version)
    assert {*server.signatures} - {"__saved_model_init_op"} == {
        "serving_default",
        "tensors",
        "tensors_json",
        "rank",
        "rank_json",
    }
    found = server.rest(json.dumps({"signature_name": "tensors", "inputs": request(ROWS)}))
    np.testing.assert_allclose(found["label"], expected, 1e-5)
    found = server.rest(json.dumps({"signature_name": "rank", "inputs": ranking(ROWS[3], ROWS[:5])}))
    np.testing.assert_allclose(found["label"][3], expected[3], 1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="a context field has one row"):
        server.rest(json.dumps({"signature_name": "rank", "inputs": request(ROWS[:2])}))

    records = tf.data.TFRecordDataset(f"{version}/assets.extra/tf_serving_warmup_requests").as_numpy_iterator()
    warm_ups = [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
    assert [server.predict(each)["label"].shape for each in warm_ups] == [(1, 1)] * 5

    script = f"""
import sys
sys.modules["recprep"] = None
import tensorflow as tf
model = tf.saved_model.load({version!r})
print(float(model.signatures["serving_default"](examples=tf.constant([{support.example(**ROWS[3])!r}]))["label"][0, 0]))
"""
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert float(printed) == pytest.approx(expected[3, 0], 1e-5)


def test_a_tower_is_served_from_its_own_side_and_versions_count_up(shop, tmp_path):
    class Tower(keras.Model):
        def __init__(self):
            super().__init__()
            self.same = keras.layers.IntegerLookup(vocabulary=list(range(1, 20)))

        def call(self, features):
            return {"sum": tf.reduce_sum(tf.ragged.map_flat_values(self.same, features["history"]), 1)}

    (tower := Tower())({"history": tf.ragged.constant([[1]], tf.int64)})
    assert export(None, shop, tmp_path) == f"{tmp_path}/1" and "candidates" in Server(tmp_path / "1").signatures
    (tmp_path / "1").rename(tmp_path / "9")
    graph = tf.saved_model.load(export(tower, shop, tmp_path, features=["history"]))
    assert (tmp_path / "10").is_dir() and "candidates" not in graph.signatures
    sums = call(graph, "context", request(ROWS, CONTEXT))["sum"].numpy().tolist()
    assert sums == list(map(sum, support.read_all(shop)[0]["history"].to_list()))


def test_a_failed_export_leaves_no_version(shop, tmp_path):
    given = keras.Input([1], dtype="int64", name="itme")
    with pytest.raises(recprep.ConfigError, match="it takes 'itme'.*Did you mean 'item'"):
        export(keras.Model(given, given * 2), shop, tmp_path)
    with pytest.raises(recprep.ConfigError, match="calibrate: none of the model's outputs"):
        export(lambda features: {"x": features["item"]}, shop, tmp_path, calibrate=True)
    with pytest.raises(recprep.ConfigError, match="(?s)model: it fails on the dataset's features.*not in \\[0, 3\\)"):
        export(lambda features: tf.gather([0.1, 0.2, 0.3], features["item"]), shop, tmp_path, features=["item"])
    with pytest.raises(recprep.ConfigError, match="model: give the loaded model"):
        export("model.keras", shop, tmp_path)
    (logit := keras.layers.Dense(1, kernel_initializer="zeros")).build([None, 1])
    with pytest.raises(recprep.ConfigError, match="^calibrate: the output `label` is no probability"):
        export(lambda features: logit(tf.cast(features["item"], tf.float32))[:, 0], shop, tmp_path, calibrate=True)
    with pytest.raises(recprep.ConfigError, match="`label` is no probability"):
        export(lambda features: tf.cast(features["item"], tf.float32) / 2, shop, tmp_path, calibrate=True)
    assert not list(tmp_path.iterdir())


def test_exports_to_a_bucket_never_share_a_version(bucket, tmp_path):
    def publish(name):
        for file in "saved_model.pb", "variables/data":
            storage.write(f"{tmp_path}/{name}/{file}", name.encode())
        return versions.publish(f"{tmp_path}/{name}", f"{bucket}/ranker")

    with ThreadPoolExecutor(4) as exports:
        published = list(exports.map(publish, "abcd"))
    for name, version in zip("abcd", published, strict=True):
        assert [storage.read(file.path) for file in storage.walk(version)] == [name.encode()] * 2
    assert len(list(storage.walk(f"{bucket}/ranker"))) == 8


def test_a_bucket_shows_a_version_only_once_all_is_uploaded_and_its_largest_file_is_in_place(
    emulator, bucket, tmp_path
):
    for name, size in {"assets/words": 2, "saved_model.pb": 9, "variables/data": 5}.items():
        storage.write(f"{tmp_path}/{name}", bytes(size))
    versions.publish(str(tmp_path), f"{bucket}/ranker")
    writes = [path for method, path, _ in emulator.requests if method == "POST"]
    placed = [path.partition("ranker/1/")[2].partition("?")[0] for path in writes if "ranker/1/" in path]
    assert placed == ["variables/data", "assets/words", "saved_model.pb"]
    assert all("/rewriteTo/" in path for path in writes[-3:])
