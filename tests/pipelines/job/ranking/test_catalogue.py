"""`k_core`, joins by a list, and `vocabulary: {include}`."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import recprep
from recprep.pipelines.stages.join import answer
from tests.generated.running import as_rows, files_with
from tests.pipelines.job.daily.series import LOG, Series
from tests.support import fields, read_all, run, table_config


def table(folder, **columns):
    return {key: value for key, value in table_config(folder, columns).items() if key in ("inputs", "input_fields")}


def core_of(rows, least):
    while True:
        counts = {name: Counter(row[name] for row in rows) for name in least}
        kept = [row for row in rows if all(counts[name][row[name]] >= count for name, count in least.items())]
        if len(kept) == len(rows):
            return rows
        rows = kept


@pytest.mark.parametrize("sweep_bytes", [answer.SWEEP_BYTES, 2000])
def test_the_core_is_taken_after_unique_and_the_filter_and_before_the_joins(tmp_path, monkeypatch, sweep_bytes):
    monkeypatch.setattr(answer, "SWEEP_BYTES", sweep_bytes)
    chance, least = random.Random(1), {"user": 4, "item": 3}
    rows = [
        {"time": 1_700_000_000_000 + at, "user": f"u{int(chance.expovariate(0.05))}", "item": chance.randrange(90)}
        for at in range(420)
    ]
    rows[5]["user"] = None
    config = table_config(
        tmp_path / "in", {name: [row[name] for row in rows] for name in rows[0]}, files=2, time="time"
    )
    config |= {"unique": {"by": ["user", "item"]}, "joins": [{"by": "user", "aggregates": {"before": {"op": "count"}}}]}
    config["preprocess"] = {"k_core": least, "filter": [{"field": "item", "op": ">", "value": 3}]}
    manifest = run(config, tmp_path / "out")
    distinct = list({(row["user"], row["item"]): row for row in reversed(rows)}.values())[::-1]
    wanted = sorted(
        core_of([row for row in distinct if row["item"] > 3 and row["user"]], least), key=lambda row: row["time"]
    )
    features = read_all(tmp_path / "out")[0]
    assert features["time"].ravel().tolist() == [row["time"] for row in wanted] and 50 < len(wanted) < 300
    before = [sum(each["user"] == row["user"] for each in wanted[:at]) for at, row in enumerate(wanted)]
    assert features["before"].ravel().tolist() == before and manifest.rows.filtered == len(distinct) - len(wanted)


def test_a_long_chain_falls_row_by_row(tmp_path):
    columns = {
        "user": [*(at // 2 for at in range(4000)), -1, -1, -2, -2],
        "item": [*((at + 1) // 2 for at in range(4000)), -1, -2, -1, -2],
    }
    config = table_config(tmp_path / "in", columns, preprocess={"k_core": {"user": 2, "item": 2}})
    assert run(config, tmp_path / "out").rows.written == 4
    with pytest.raises(recprep.ConfigError, match="k_core: it counts over all rows"):
        run(config | {"keep_state": True}, tmp_path / "series")


def with_items(folder, **config):
    items = table(
        folder / "items",
        item=["a", "b", "c", "unsold"],
        shop=["SHOP1", None, "SHOP2", "SHOP1"],
        genres=[[1, 2, 3], [], [4], [5]],
        place=pa.array([[0.5, 1], [2, 3], [4, 5], [6, 7]], pa.list_(pa.float32(), 2)),
    )
    columns = {"item": ["a", "c", "a", "z"], "history": [["b", "a"], [], ["z", None, "c"], ["a"]]}
    return table_config(folder / "in", columns, tables={"items": items}) | config


BY_LIST = {"table": "items", "by": {"history": "item"}, "length": 2}


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_join_by_a_list_gives_parallel_lists(tmp_path, is_stored):
    joins = [
        BY_LIST | {"fields": {"shops": "shop", "genres": "genres", "places": "place"}},
        {"table": "items", "by": "item", "fields": ["shop"]},
    ]
    features = {
        "same_shop": {"expression": "count(shops == shop)"},
        "lacks": {"from": "genres", "operations": ["is_missing"]},
        "shops": [{"hash": {"buckets": 1000}}, {"sequence": {"length": 2}}],
    }
    config = with_items(tmp_path, joins=joins, preprocess={"features": features, "drop_features": ["shop"]})
    run(config | {"serving": {"tables": ["items"] * is_stored, "context": ["history"]}}, out := tmp_path / "out")
    ((stored, _, _),) = recprep.arrays(out, shuffle=False)
    stored = {name: as_rows(values) for name, values in stored.items()}
    assert stored["genres"] == [[0, 0, 1, 2], [], [0, 0, 0, 0, 4, 0], [1, 2]]
    assert stored["lacks"] == [[genre == 0 for genre in row] for row in stored["genres"]]
    assert stored["places"] == [[2, 3, 0.5, 1], [], [0, 0, 0, 0, 4, 5], [0.5, 1]]
    first, second = (2 + tf.strings.to_hash_bucket_fast(["SHOP1", "SHOP2"], 2**63 - 1).numpy() % 1000).tolist()
    assert stored["shops"] == [[1, first], [0, 0], [1, second], [first, 0]]
    assert stored["same_shop"] == [[1], [0], [0], [0]]
    if is_stored:
        transformer = recprep.transformer(out)
        assert transformer.fields == ["item", "history"] and not files_with(out, "SHOP1")
        served = transformer({"item": ["a", "c", "a", "z"], "history": [["b", "a"], [], ["z", None, "c"], ["a"]]})
        assert {name: as_rows(values) for name, values in served.items()} == stored
        assert transformer.rank({"history": ["c", "a", "a"]}, {"item": ["a", "c"]})["same_shop"].tolist() == [[2], [1]]


@pytest.mark.parametrize(
    ("join", "message"),
    [
        (BY_LIST | {"fields": ["genres"], "length": None}, "give the join a `length`"),
        (BY_LIST | {"fields": ["shop"], "by": "item"}, "it goes with a list in `by`"),
        (BY_LIST | {"fields": ["place"], "by": {"history": "item", "item": "shop"}}, "must be the whole key"),
    ],
)
def test_a_join_by_a_list_that_has_no_meaning(tmp_path, join, message):
    with pytest.raises(recprep.ConfigError, match=message):
        run(with_items(tmp_path, joins=[join]), tmp_path / "out")


@pytest.mark.parametrize("refresh", [None, "1d"])
def test_a_pending_row_keeps_the_fields_that_its_history_had_on_its_day(tmp_path, refresh):
    series = Series.of_clicks(tmp_path, input_fields=[*LOG, *fields(user="INT64", item="STRING")])
    series.config["joins"] = [
        {"by": "user", "refresh": refresh, "aggregates": {"history": {"op": "last", "of": "item", "length": 2}}},
        {"table": "items", "by": {"history": "item"}, "fields": {"prices": "price"}},
    ]
    series.config["serving"] = {"tables": ["items"], "state": bool(refresh)}
    for day in (1, 2, 3):
        series.config["tables"]["items"] = table(tmp_path / f"items{day}", item=["a"], price=[day]) | {"time": None}
        series.write("views", day, (day, "23:50", 7, "a"))
        series.write("clicks", day, (day, "23:55"))
        series.run(day)
    assert series.values(3, "prices") == {2: [2]}


def test_a_vocabulary_includes_the_keys_of_a_table(tmp_path):
    options = {"include": "items", "min_count": 2, "shared": "items"}
    preprocess = {"features": {"item": [{"vocabulary": options}], "history": [{"vocabulary": options}]}}
    preprocess["filter"] = [{"field": "item", "op": "!=", "value": "c"}]
    run(with_items(tmp_path, preprocess=preprocess), tmp_path / "out")
    found = recprep.vocabulary(tmp_path / "out", "item").select(["token", "count", "id"]).to_pylist()
    wanted = [("a", 4, 3), ("z", 2, 4), ("b", 1, 5), ("c", 1, 6), ("unsold", 0, 7)]
    assert [tuple(row.values()) for row in found] == wanted


def test_an_included_token_neither_expires_nor_outlives_an_erasure(tmp_path):
    features = {"item": [{"vocabulary": {"include": "items", "expire": 2}}]}
    series = Series(tmp_path, input_fields=[*LOG, *fields(item="INT64")], preprocess={"features": features})
    series.config["tables"] = {"items": table(tmp_path / "items", sku=[5, 6, 7], price=[1, 2, 3]) | {"time": None}}
    series.config["joins"] = [{"table": "items", "by": {"item": "sku"}, "fields": ["price"]}]
    for day in range(1, 5):
        series.write("views", day, (day, "10:00", 6), *([(9, "11:00", 99)] if day == 1 else []))
        series.config["preprocess"]["filter"] = [{"field": "item", "op": "!=", "value": 7}] * (day == 4)
        series.run(day)
    first = series.ids(1)
    assert first == {6: 3, 99: 4, 5: 5, 7: 6} and series.ids(4) == {6: 3, 5: 5}
    assert np.array_equal(recprep.vocabulary(series.out(4), "item")["count"], [4, 0])
