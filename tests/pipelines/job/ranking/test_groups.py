"""A group's rows stay in one split and side by side, and are served as one list."""

import random
from collections import defaultdict

import keras
import numpy as np
import pytest
import tensorflow as tf

import recprep
from recprep.pipelines.stages.join import answer
from tests.generated.running import as_rows
from tests.pipelines.report.logs import command
from tests.support import run, table_config

START = 1_700_000_000_000


def requests():
    """Their rows are interleaved in the files, and a second apart."""
    chance, rows = random.Random(0), []
    for request in range(60):
        shared = {"request": f"r{request}", "user": request % 7, "history": [request] * (request % 3)}
        for place in range(chance.randint(1, 9)):
            own = {"time": START + 5000 * request + 1000 * place, "price": chance.random(), "label": place % 2}
            rows.append(shared | own | {"row": len(rows) + 1})
    chance.shuffle(rows)
    return rows


def job(folder, **config):
    rows = requests()
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return table_config(folder / "in", columns, files=3, time="time", groups={"by": "request"}) | config


def by_group(folder, split):
    found, numbers = defaultdict(list), []
    for features, _, _ in recprep.arrays(folder, split, batch_size=50):
        numbers += features["group"].tolist()
        for number, row in zip(features["group"].tolist(), features["row"].ravel().tolist(), strict=True):
            found[number].append(row)
    assert numbers == sorted(numbers) and max(numbers, default=0) < 2**32
    return sorted(found.values())


def rows_of(wanted=lambda rows: True):
    found = defaultdict(list)
    for row in requests():
        found[row["request"]].append(row)
    return sorted([row["row"] for row in rows] for rows in found.values() if wanted(rows))


def end(rows):
    return max(row["time"] for row in rows)


@pytest.mark.parametrize("key", [None, "user", "row"])
def test_fractions_take_whole_groups(tmp_path, key):
    splits = {"fractions": {"train": 0.8, "test": 0.2}} | ({"key": key} if key else {})
    run(job(tmp_path, splits=splits, output={"num_shards": 3}), tmp_path / "out")
    train, test = (by_group(tmp_path / "out", split) for split in ("train", "test"))
    assert train and test and sorted(train + test) == rows_of()


@pytest.mark.parametrize("sweep_bytes", [answer.SWEEP_BYTES, 500])
def test_a_group_that_a_cut_off_divides_goes_to_the_later_split(tmp_path, monkeypatch, sweep_bytes):
    monkeypatch.setattr(answer, "SWEEP_BYTES", sweep_bytes)
    first, last = START + 101_000, START + 201_000
    run(job(tmp_path, splits={"time": "time", "until": {"train": first, "test": last}}), tmp_path / "out")
    assert by_group(tmp_path / "out", "train") == rows_of(lambda rows: end(rows) < first)
    assert by_group(tmp_path / "out", "test") == rows_of(lambda rows: first <= end(rows) < last)


def test_leave_last_holds_out_whole_groups(tmp_path):
    run(job(tmp_path, splits={"leave_last": {"by": "user", "test": 1, "valid": 1}}), tmp_path / "out")
    for split, (low, high) in {"train": (0, 46), "valid": (46, 53), "test": (53, 60)}.items():
        wanted = {f"r{number}" for number in range(low, high)}
        assert by_group(tmp_path / "out", split) == rows_of(lambda rows, wanted=wanted: rows[0]["request"] in wanted)


LISTS = {"groups": {"by": "request", "size": 4}, "serving": {"context": ["user", "history"]}}
ONCE = {"preprocess": {"passthrough": ["request"], "drop_features": ["time"]}}


@pytest.mark.parametrize("layout", ["example", "columnar", "parquet"])
def test_with_a_size_a_group_is_a_row(tmp_path, capsys, layout):
    manifest = run(job(tmp_path, **LISTS, **ONCE, output={"layout": layout}), out := tmp_path / "out")
    logged = {row["row"]: row for row in requests()}
    wanted = sorted((rows[at : at + 4] + [0] * 3)[:4] for rows in rows_of() for at in range(0, len(rows), 4))
    assert (manifest.rows.written, manifest.splits["train"].rows) == (len(logged), len(wanted))
    for reader in (recprep.load, recprep.arrays):
        ((features, labels, weights),) = reader(out, batch_size=1000, passthrough=True)
        rows = np.asarray(features["row"])[:, :, 0]
        assert sorted(rows.tolist()) == wanted and labels["label"].shape == (len(rows), 4, 1)
        assert np.array_equal(weights["label"], rows > 0) and np.array_equal(features["group_mask"], rows > 0)
        histories = features["history"].to_list() if reader is recprep.load else as_rows(features["history"])
        assert histories == [logged[row]["history"] for row in rows[:, 0]]
        assert np.asarray(features["user"]).tolist() == [[logged[row]["user"]] for row in rows[:, 0]]
        assert np.ravel(labels["label"]).tolist() == [logged[row]["label"] if row else 0 for row in rows.ravel()]
        assert features["passthrough/request"].shape == (len(rows), 4, 1)
        *_, (_, stacked, weights) = reader(out, batch_size=len(rows) - 1, last_batch="pad", stack_tasks=True)
        assert stacked.shape == weights.shape == (len(rows) - 1, 4, 1) and not np.any(np.asarray(weights)[1:])
    assert command(capsys, "verify", out)[0] == command(capsys, "inspect", out)[0] == 0
    assert next(iter(recprep.dummy(out, batch_size=2)))[0]["price"].shape == (2, 4, 1)


def test_a_listwise_model_is_served_the_candidates_as_one_list(tmp_path):
    run(job(tmp_path, **LISTS, **ONCE), tmp_path / "out")
    inputs = {"price": keras.Input((4, 1)), "user": keras.Input((1,), dtype="int64")}
    above_the_cheapest = inputs["price"] - keras.ops.min(inputs["price"], axis=1, keepdims=True)
    scores = above_the_cheapest + keras.ops.cast(inputs["user"], "float32")[:, None]
    served = recprep.export(keras.Model(inputs, scores), tmp_path / "out", tmp_path / "model")
    prices = [5.0, 3.0, 4.0, 9.0, 2.0]
    found = tf.saved_model.load(served).signatures["tensors"](
        price=tf.constant(prices)[:, None],
        row=tf.zeros([5, 1], tf.int64),
        user=tf.fill([5, 1], np.int64(10)),
        history=tf.zeros([0], tf.int64),
        history_lengths=tf.zeros([5], tf.int64),
    )
    assert found["label"].numpy().tolist() == [[12], [10], [11], [16], [12]]

    lists = recprep.transformer(tmp_path / "out").listwise(
        {"user": 10, "history": [7]}, {"price": prices, "row": [1] * 5}
    )
    assert lists["price"][:, :, 0].tolist() == [prices[:4], [2, 0, 0, 0]] and lists["group_mask"].sum() == 5
    assert lists["user"].tolist() == [[10], [10]] and as_rows(lists["history"]) == [[7], [7]]


@pytest.mark.parametrize(
    ("config", "error", "message"),
    [
        ({"groups": LISTS["groups"]}, recprep.ConfigError, "'history' is a list of any length"),
        (
            LISTS | {"serving": {"context": ["history", "price"]}},
            recprep.DataError,
            "'price' .* the rows of one differ",
        ),
        ({"output": {"cluster_by": "user"}}, recprep.ConfigError, "does not go with `output.cluster_by`"),
        ({"preprocess": {"features": {"group": {"expression": "user + 1"}}}}, recprep.ConfigError, "the name 'group'"),
    ],
)
def test_what_cannot_stand_side_by_side_is_refused(tmp_path, config, error, message):
    with pytest.raises(error, match=message):
        run(job(tmp_path, **config), tmp_path / "out")


def test_a_row_without_its_groups_key_is_bad(tmp_path):
    with pytest.raises(recprep.DataError, match="the key of the group is absent"):
        run(table_config(tmp_path / "in", {"request": ["a", None]}, groups={"by": "request"}), tmp_path / "out")
