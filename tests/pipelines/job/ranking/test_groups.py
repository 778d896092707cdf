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
from tests.pipelines.job.daily.series import LOG, Series
from tests.pipelines.report.logs import command
from tests.support import fields, run, table_config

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


SUMS = {"before": {"op": "sum", "of": "label"}, "history": {"op": "last", "of": "id", "length": 3}}


def past_of(row, rows, ties):
    """What a store holds when the row's request arrives."""
    own = [each for each in rows if each["request"] == row["request"]]
    start = min(each["time"] for each in own), min(each["id"] for each in own) if ties == "ordered" else -1
    seen = [each for each in rows if each["user"] == row["user"] and (each["time"], each["id"]) < start]
    seen.sort(key=lambda each: each["time"])
    return sum(each["label"] for each in seen), [each["id"] for each in seen[-3:]]


@pytest.mark.parametrize("sweep_bytes", [answer.SWEEP_BYTES, 20_000])
@pytest.mark.parametrize("ties", ["hidden", "ordered"])
def test_joins_answer_a_group_as_of_its_start(tmp_path, monkeypatch, ties, sweep_bytes):
    monkeypatch.setattr(answer, "SWEEP_BYTES", sweep_bytes)
    chance, rows = random.Random(0), []
    for row in range(150):
        request = row // 3 + chance.randrange(2)
        time = START + request // 20 * 1000 + chance.choice([0, 0, 0, 1000])
        rows.append({"id": row, "request": request, "user": request % 2, "time": time, "label": chance.randrange(2)})
    joins = [{"by": "user", "ties": ties, "delay": "0s", "aggregates": SUMS}]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    config = table_config(tmp_path / "in", columns, files=3, time="time", groups={"by": "request"}, joins=joins)
    run(config, tmp_path / "out")
    ((features, _, _),) = recprep.arrays(tmp_path / "out", batch_size=1000)
    found = zip(*(as_rows(features[name]) for name in ("id", "before", "history")), strict=True)
    assert {row: (before, history) for (row,), (before,), history in found} == {
        row["id"]: past_of(row, rows, ties) for row in rows
    }


def test_a_series_answers_its_groups_as_of_their_starts(tmp_path):
    log = [*LOG, *fields(request="INT64", user="INT64", label="INT64")]
    joins = [
        {"by": "user", "ties": "ordered", "delay": "0s", "aggregates": SUMS},
        {"table": "clicks", "by": "user", "aggregates": {"clicks": {"op": "count"}}},
    ]
    series = Series.of_clicks(tmp_path, log, tasks={"label": {}}, joins=joins, groups={"by": "request"})
    series.write("views", 1, (1, "10:00", 1, 7, 1), (2, "10:05", 1, 7, 1), (3, "23:30", 2, 7, 1), (4, "23:40", 2, 7, 0))
    series.write("views", 2, (5, "2024-01-01 10:00", 3, 7, 0), (6, "09:00", 4, 7, 1), (7, "23:59", 5, 7, 0))
    series.write("clicks", 1, (1, "10:01", 1, 7, 1), (3, "23:35", 2, 7, 1))
    series.write("clicks", 2, (6, "23:59", 4, 7, 1))
    series.run(1)
    series.run(2)
    found = {row["id"]: (row["history"], row["clicks"]) for day in (1, 2) for row in series.rows(day)}
    assert found == {1: ([], 0), 2: ([], 0), 3: ([1, 5, 2], 1), 4: ([1, 5, 2], 1), 5: ([1], 0), 6: ([2, 3, 4], 2)}


def test_a_join_may_make_the_key_of_the_groups(tmp_path):
    slots = table_config(tmp_path / "slots", {"slot": [1, 2, 3, 4], "request": [7, 7, 8, 8]})
    tables = {"slots": {key: slots[key] for key in ("inputs", "input_fields")}}
    joins = [
        {"by": "user", "aggregates": {"views": {"op": "count"}}},
        {"table": "slots", "by": "slot", "fields": ["request"]},
    ]
    columns = {"slot": [1, 2, 3, 4], "user": [1] * 4, "time": [START + second * 1000 for second in range(4)]}
    config = {"time": "time", "tables": tables, "joins": joins, "groups": {"by": "request"}, "keep_state": True}
    config |= {"wait_for_late": "0s", "preprocess": {"drop_features": ["request"]}}
    config = table_config(tmp_path / "in", columns, **config)
    run(config, tmp_path / "out")
    run(config, tmp_path / "scored", score_from=tmp_path / "out")
    for name in ("out", "scored"):
        ((features, _, _),) = recprep.arrays(tmp_path / name, batch_size=9)
        assert features["views"].ravel()[np.argsort(features["slot"].ravel())].tolist() == [0, 0, 2, 2]


def test_downsampling_takes_whole_groups(tmp_path):
    columns = {"request": [row // 2 for row in range(400)], "label": [int(row % 8 == 0) for row in range(400)]}
    preprocess = {"downsample_negatives": {"keep_rate": 0.5}}
    run(table_config(tmp_path / "in", columns, groups={"by": "request"}, preprocess=preprocess), tmp_path / "out")
    ((features, _, weights),) = recprep.arrays(tmp_path / "out", batch_size=1000)
    found = defaultdict(list)
    for request, weight in zip(features["request"].ravel().tolist(), weights["label"].tolist(), strict=True):
        found[request].append(weight)
    assert [found.pop(request) for request in range(0, 200, 4)] == [[1, 1]] * 50
    assert 50 < len(found) < 100 and all(each == [2, 2] for each in found.values())


@pytest.mark.parametrize("layout", ["example", "columnar", "parquet"])
def test_groups_of_several_datasets_have_numbers_of_their_own(tmp_path, layout):
    def written(day, **groups):
        columns = {"request": [day * 100 + row // 2 for row in range(40)]}
        config = {"groups": {"by": "request"} | groups, "output": {"layout": layout, "num_shards": 2}}
        run(table_config(tmp_path / f"in{day}", columns, **config), tmp_path / f"{day}")
        return tmp_path / f"{day}"

    days, sized = [written(1), written(2)], {written(3, size=2): 1, written(4, size=2): 1}
    for load, mix in ((recprep.load, recprep.mix), (recprep.arrays, recprep.arrays)):
        ((features, _, _),) = load(days, batch_size=100, cache=layout == "columnar")
        numbers, requests = np.asarray(features["group"]), np.ravel(features["request"])
        assert (np.diff(numbers) >= 0).all() and np.array_equal(np.diff(numbers) > 0, np.diff(requests) != 0)
        assert numbers.max() < 80
        ((features, _, _),) = mix(sized, batch_size=100)
        assert len(set(np.asarray(features["group"]).tolist())) == 40
        with pytest.raises(recprep.ConfigError, match="would take the groups apart"):
            mix(dict.fromkeys(days, 1))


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
        *_, (last, stacked, weights) = reader(out, batch_size=len(rows) - 1, last_batch="pad", stack_tasks=True)
        assert stacked.shape == weights.shape == (len(rows) - 1, 4, 1) and not np.any(np.asarray(weights)[1:])
        assert np.array_equal(last["group_mask"], np.asarray(weights)[:, :, 0])
    assert command(capsys, "verify", out)[0] == command(capsys, "inspect", out)[0] == 0
    assert next(iter(recprep.dummy(out, batch_size=2)))[0]["price"].shape == (2, 4, 1)


def test_a_listwise_model_is_served_the_candidates_as_one_list(tmp_path):
    run(job(tmp_path, **LISTS, **ONCE), tmp_path / "out")
    inputs = {"price": keras.Input((4, 1), name="price"), "user": keras.Input((1,), dtype="int64", name="user")}
    above_the_cheapest = inputs["price"] - keras.ops.min(inputs["price"], axis=1, keepdims=True)
    scores = above_the_cheapest + keras.ops.cast(inputs["user"], "float32")[:, None]
    served = recprep.export(keras.Model(inputs, scores), tmp_path / "out", tmp_path / "model")
    prices = [5.0, 3.0, 4.0, 9.0, 2.0]
    serve = tf.saved_model.load(served).signatures["tensors"]

    def scores(users, histories):
        lists = tf.ragged.constant(histories, tf.int64)
        own = {"price": tf.constant(prices)[:, None], "row": tf.zeros([5, 1], tf.int64)}
        context = {"user": np.array(users)[:, None], "history": lists.values, "history_lengths": lists.row_lengths()}
        return serve(**own, **context)["label"].numpy().tolist()

    assert scores([10] * 5, [[7]] * 5) == [[12], [10], [11], [16], [12]]
    for name, users, last in (("user", [1, 1, 2, 2, 2], [7]), ("history", [1] * 5, [8]), ("history", [1] * 5, [7, 7])):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"differ in `{name}`.*one request a call"):
            scores(users, [[7]] * 4 + [last])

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
        (
            {"joins": [{"by": "request", "aggregates": {"views": {"op": "count"}}}]},
            recprep.DataError,
            "only what came before its whole group",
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
