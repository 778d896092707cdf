"""Jobs with a sampler, read back and compared with plain Python."""

import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
import tensorflow as tf

import recprep
from tests import support
from tests.pipelines.reader.negatives import shop

ITEM_FEATURES = ["item", "genre", "price", "tags", "log_q"]


def with_draws(folder, copy, **settings):
    """A copy of the dataset with other settings. None stands for one that its release did not have."""
    index = json.loads((path := shutil.copytree(folder, copy) / "sampler/index.json").read_text())
    draws = index["draws"] | settings
    path.write_text(json.dumps(index | {"draws": {k: v for k, v in draws.items() if settings.get(k, 0) is not None}}))
    return copy


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    splits = {"time": "row", "until": {"train": 90, "valid": 1000, "empty": None}}
    config = shop.full_config(root, splits=splits, preprocess={"drop_features": ["user"]}, output={"shuffle": True})
    support.run(config, root / "out")
    return root / "out"


@pytest.fixture(scope="module", params=["arrays", "load"])
def read(request):
    return getattr(recprep, request.param)


@pytest.fixture(scope="module")
def batches(folder, read):
    return shop.listed(read(folder, batch_size=8, epochs=3))


def log_q(item):
    return math.log((shop.WEIGHTS.get(item) or 1) / sum(shop.WEIGHTS.values()))


def check_mask(batch):
    drawn = batch["negatives/item"]
    assert batch["negatives/mask"] == [[item not in shop.forbidden([row]) for item in drawn] for row in batch["row"]]


def test_the_mask_hides_each_rows_own_item_and_positives(batches):
    assert len(batches) == 36
    for batch in batches:
        assert len(batch["negatives/item"]) == 16
        assert all(shop.WEIGHTS[item] for item in batch["negatives/item"])
        check_mask(batch)
    assert sum(row.count(False) for batch in batches for row in batch["negatives/mask"]) > 30


def test_negatives_follow_log_q_however_many_items_the_batch_has(folder, tmp_path, read):
    [batch] = shop.listed(read(with_draws(folder, tmp_path / "old", num_sample=6000, exclude=None), batch_size=90))
    check_mask(batch)
    chances = {item: math.exp(log_q(item)) for item, weight in shop.WEIGHTS.items() if weight}
    counts = [batch["negatives/item"].count(item) for item in chances]
    assert scipy.stats.chisquare(counts, [6000 * each for each in chances.values()]).pvalue > 0.001


def test_easyrecs_rule_avoids_the_batch_and_its_users_positives(folder, tmp_path, read):
    for batch in shop.listed(read(with_draws(folder, tmp_path / "easyrec", exclude="batch"), batch_size=8)):
        assert not shop.forbidden(batch["row"]) & set(batch["negatives/item"])
        assert np.all(batch["negatives/mask"])


def test_without_replacement_log_q_is_an_items_share_of_the_draws(folder, tmp_path):
    distinct = with_draws(folder, tmp_path / "distinct", replacement=False, num_sample=120)
    batches = shop.listed(recprep.arrays(distinct, batch_size=1, epochs=3, features=["item"]))
    items, logs = (np.ravel([batch[f"negatives/{name}"] for batch in batches]) for name in ("item", "log_q"))
    for weight in range(1, 5):
        share = np.mean(items % 5 == weight) / (shop.ITEMS / 5)
        np.testing.assert_allclose(np.exp(logs[items % 5 == weight]), share, rtol=0.03)


def test_hard_negatives_are_the_heaviest_that_are_not_positives(batches):
    for batch in batches:
        found = zip(batch["hard_neg_indices"], batch["hard_negatives/item"], strict=True)
        assert [(*index, item) for index, item in found] == shop.hard_negatives(batch["row"], 2)
    assert sum(len(batch["hard_neg_indices"]) for batch in batches) > 200


@pytest.mark.parametrize("prefix", ["", "negatives/", "hard_negatives/"])
def test_items_have_their_attributes_and_a_finite_log_q(batches, prefix):
    assert any(item not in shop.WEIGHTS for batch in batches for item in batch["item"])
    for batch in batches:
        expected = [shop.attributes(item) for item in batch[prefix + "item"]]
        assert batch[prefix + "genre"] == [each["genre"].encode() for each in expected]
        assert batch[prefix + "price"] == [each["price"] for each in expected]
        assert batch[prefix + "tags"] == [[tag.encode() for tag in each["tags"]] for each in expected]
        assert batch[prefix + "log_q"] == pytest.approx([log_q(item) for item in batch[prefix + "item"]])


def test_keys_reach_neither_the_trainer_nor_serving(folder, batches):
    added = {prefix + name for prefix in ("", "negatives/", "hard_negatives/") for name in ITEM_FEATURES}
    assert batches[0].keys() == {"row", "hard_neg_indices", "negatives/mask", "num_negatives", *added}
    plain = {"row", "item", "genre", "price", "tags"}
    assert next(iter(recprep.arrays(folder, negatives=False)))[0].keys() == plain
    signature = tf.saved_model.load(str(folder / "serving")).signatures["tensors"]
    assert signature.structured_outputs.keys() == signature.structured_input_signature[1].keys()
    assert signature.structured_outputs.keys() == plain | {"tags_lengths"}


def test_resuming_gives_the_same_negatives(folder, read, batches):
    assert shop.listed(read(folder, batch_size=8, epochs=3, start=17)) == batches[17:]


def test_epochs_seeds_and_ranks_draw_afresh(folder):
    def read(**more):
        return shop.listed(recprep.arrays(folder, batch_size=2, subset="0-0.012", epochs=2, features=["item"], **more))

    context = tf.distribute.InputContext(num_replicas_in_sync=2)
    both, second, reseeded = read(input_context=context), read(rank=1, world_size=2), read(seed=1)
    assert both[1::2] == second
    assert len({tuple(batch["item"]) for batch in both + reseeded}) == 1
    assert len({tuple(batch["negatives/item"]) for batch in both + reseeded}) == 6


def test_easyrecs_layout_appends_the_same_negatives(folder, read, batches):
    appended = shop.listed(read(folder, batch_size=8, negatives="appended"))
    for joined, batch in zip(appended, batches[:12], strict=True):
        columns = {n: batch[n] + batch[f"negatives/{n}"] + batch[f"hard_negatives/{n}"] for n in ITEM_FEATURES}
        assert joined == columns | {
            name: batch[name] for name in ("row", "hard_neg_indices", "negatives/mask", "num_negatives")
        }


def test_other_splits_take_num_eval_sample_and_dummy_batches_fit(folder):
    valid = recprep.load(folder, "valid", 4, last_batch="pad")
    spec = valid.element_spec[0]
    assert spec["negatives/mask"].shape == [4, 5]
    assert (spec["negatives/price"].shape, spec["negatives/tags"].shape[0]) == ([5, 1], 5)
    assert [len(batch["negatives/item"]) for batch in shop.listed(valid)] == [5, 5, 5]
    zeros, _, _ = next(iter(recprep.dummy(folder, "valid", 4)))
    assert zeros.keys() == spec.keys() and all(spec[name].is_compatible_with(zeros[name]) for name in spec)
    assert recprep.load(folder, "empty").element_spec[0].keys() == spec.keys()


def test_through_the_data_service(folder):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer(service.DispatcherConfig(protocol="grpc"))
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.removeprefix("grpc://")))
    served = shop.listed(recprep.load(folder, batch_size=8, data_service_dispatcher=dispatcher.target))
    worker.stop()
    assert sorted(served, key=str) == sorted(shop.listed(recprep.load(folder, batch_size=8)), key=str)


def test_a_mixture_needs_one_sampler(folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    for batch in shop.listed(recprep.arrays({folder: 1, other: 1}, batch_size=16)):
        check_mask(batch)
    index = other / "sampler/index.json"
    index.write_text(index.read_text().replace('"num_sample": 16', '"num_sample": 17'))
    with pytest.raises(recprep.ConfigError, match="different negative samplers"):
        recprep.mix({folder: 1, other: 1})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("items.tfrecord", lambda data: data[:-1], "damaged"),
        ("features.tfrecord", lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "damaged"),
        ("users.tfrecord", None, "missing"),
        ("index.json", None, "missing"),
        ("index.json", lambda data: data[:50], "damaged"),
        ("index.json", lambda data: data.replace(b"sampler/users", b"../users"), "outside"),
        ("index.json", lambda data: json.dumps(json.loads(data) | {"version": 3}).encode(), "Upgrade"),
    ],
)
def test_a_damaged_table_is_named(folder, tmp_path, name, change, message):
    path = shutil.copytree(folder, tmp_path / "copy") / "sampler" / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(recprep.DatasetError, match=f"{path}.*{message}"):
        recprep.arrays(tmp_path / "copy")


def test_a_batch_may_have_no_hard_negatives(tmp_path, read):
    config = shop.full_config(tmp_path)
    sampler = config["negative_sampler"]
    sampler |= {"hard_neg_edge_input_path": sampler["pos_edge_input_path"], "layout": "appended"}
    support.run(config, tmp_path / "out")
    for batch in shop.listed(read(tmp_path / "out", batch_size=10)):
        assert batch["hard_neg_indices"] == [] and {len(batch[name]) for name in ITEM_FEATURES} == {10 + 16}


def test_string_ids_in_named_columns_with_fitted_features(tmp_path):
    """The item's id is no feature, `mixed` needs the user, and the table has a genre that no row has."""
    name = "item:{}".format
    items = [{"item": name(i), "row": 0, **shop.attributes(i), "views": w} for i, w in shop.WEIGHTS.items()]
    items += [{"item": "new", "genre": "unseen", "price": -1.0, "tags": [], "views": 50}]
    pq.write_table(pa.Table.from_pylist(items), tmp_path / "items.parquet")
    hard = ["views,item,user", *(f"{w},{name(i)},u{u}" for u, pairs in shop.HARD.items() for i, w in pairs)]
    sampler = {
        "item_input_path": str(tmp_path / "items.parquet"),
        "hard_neg_edge_input_path": shop.write_lines(tmp_path / "hard.csv", hard),
        "user_id_field": "user",
        "weight_field": "views",
        "num_hard_sample": 0,
        "exponent": 0.5,
        "num_sample": 4000,
    }
    chains = {
        "genre": ["vocabulary"],
        "scaled": {"from": "price", "operations": ["z_score"]},
        "mixed": {"from": "genre", "operations": [{"cross": {"with": ["user"], "buckets": 9}}]},
    }
    preprocess = {"features": chains, "drop_features": ["item"], "downcast": {"features": {"scaled": "float16"}}}
    config = shop.config(tmp_path, sampler, "u{}".format, name, preprocess=preprocess, output={"layout": "columnar"})
    support.run(config, tmp_path / "out")
    (batch,) = shop.listed(recprep.load(tmp_path / "out", batch_size=1000))
    assert "mixed" in batch and "negatives/mixed" not in batch

    found = zip(batch["hard_neg_indices"], batch["hard_negatives/price"], strict=True)
    assert [(*index, price * 4) for index, price in found] == shop.hard_negatives(batch["row"], 0, {})

    by_price = {each["price"]: each for each in items}
    drawn = [by_price[price] for price in batch["negatives/price"]]
    raw = [support.example(genre=each["genre"], price=each["price"]) for each in drawn]
    served = tf.saved_model.load(str(tmp_path / "out/serving")).signatures["serving_default"](examples=tf.constant(raw))
    for feature in ("genre", "scaled"):
        assert batch[f"negatives/{feature}"] == served[feature].numpy()[:, 0].tolist()
    assert min(batch["negatives/genre"]) > 2 and -1 in batch["negatives/price"]

    allowed = [each for each in items if each["views"]]
    counts, chances = [drawn.count(each) for each in allowed], np.sqrt([each["views"] for each in allowed])
    assert scipy.stats.chisquare(counts, 4000 * chances / chances.sum()).pvalue > 0.001
    total = sum(each["views"] ** 0.5 for each in items)
    assert batch["negatives/log_q"] == pytest.approx([math.log(each["views"] ** 0.5 / total) for each in drawn])


FUNCTION = """
import tensorflow as tf, tensorflow_transform as tft
def function(f):
    user = tf.cast(f["user"], tf.float32)
    return {"item": f["item"], "shifted": f["price"] - tft.max(user), "mixed": f["price"] * user, "row": f["row"]}
"""


def test_a_preprocessing_fn_with_uniform_draws_without_replacement(tmp_path):
    (tmp_path / "function.py").write_text(FUNCTION)
    table = shop.easyrec_tables(tmp_path)["input_path"]
    sampler = {
        "input_path": table,
        "distribution": "uniform",
        "replacement": False,
        "num_sample": 190,
        "exclude": "batch",
    }
    config = shop.config(tmp_path, sampler, preprocess={"preprocessing_fn": f"{tmp_path}/function.py:function"})
    support.run(config, tmp_path / "out")
    for batch in shop.listed(recprep.load(tmp_path / "out", batch_size=10)):
        assert {name for name in batch if "/" in name} == {
            "negatives/item",
            "negatives/shifted",
            "negatives/log_q",
            "negatives/mask",
        }
        assert len(set(batch["negatives/item"]) - set(batch["item"])) == 190
        assert batch["negatives/shifted"] == [item / 4 - max(shop.LOG)[0] for item in batch["negatives/item"]]
        assert batch["log_q"] == pytest.approx([-math.log(shop.ITEMS)] * 10)
    with pytest.raises(recprep.ConfigError, match="too few items remain.* of 200 can be drawn, and 190"):
        next(iter(recprep.arrays(tmp_path / "out", batch_size=50)))


def test_a_strategy_cannot_cut_the_negatives_by_rows(folder):
    script = """
import sys, pytest, tensorflow as tf, recprep
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with pytest.raises(IndexError):
    strategy.experimental_distribute_dataset(recprep.load(sys.argv[1]))
dataset = strategy.distribute_datasets_from_function(lambda context: recprep.load(sys.argv[1], input_context=context))
print([mask.shape.as_list() for mask in next(iter(dataset))[0]["negatives/mask"].values])
"""
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert done.stdout == "[[45, 16], [45, 16]]\n", done.stderr


def test_days_use_the_last_sampler_if_their_keys_agree(folder, tmp_path):
    earlier = with_draws(folder, tmp_path / "earlier", num_sample=3)
    [batch] = shop.listed(recprep.arrays([earlier, folder]))
    assert np.shape(batch["negatives/mask"]) == (90, 16)  # The copy's rows are read once.
    check_mask(batch)
    (path := earlier / "sampler/index.json").write_text(json.dumps(json.loads(path.read_text()) | {"version": 1}))
    with pytest.raises(recprep.ConfigError, match="know an item by different keys"):
        recprep.arrays([earlier, folder])
