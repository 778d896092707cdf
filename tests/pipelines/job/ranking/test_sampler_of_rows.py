"""A sampler that needs no files, and one whose tables are the config's."""

import tarfile
from collections import Counter

import numpy as np
import pytest
import yaml

import recprep
from tests.pipelines.job.ranking.test_catalogue import table
from tests.support import ROOT, read_all, run, table_config

PICKS = {"ann": "abcd", "bob": "bcae", "cy": "cbf"}
"""Each user's last is held out."""
ROWS = [(user, item) for user, items in PICKS.items() for item in items]
TRAIN = [(user, item) for user, items in PICKS.items() for item in items[:-1]]


def next_item(folder, **sampler):
    users, items = zip(*ROWS, strict=True)
    columns = {"time": [1_700_000_000_000 + at for at in range(len(ROWS))], "user": users, "item": items}
    return table_config(folder / "in", columns, files=2, time="time") | {
        "joins": [{"by": "user", "aggregates": {"history": {"op": "last", "of": "item", "length": 5}}}],
        "tasks": {"next_item": {"feature": "item"}},
        "splits": {"leave_last": {"by": "user", "test": 1}},
        "preprocess": {"features": {"item": ["vocabulary"], "history": [{"vocabulary": {"of": "item"}}]}},
        "negative_sampler": {
            "item_id_field": "item",
            "user_id_field": "user",
            "attr_fields": ["item"],
            "num_sample": 300,
        }
        | sampler,
    }


def drawn(folder, reader=recprep.arrays):
    """Each drawn item's chance, and the pairs of user and item that are masked."""
    tokens = {row["id"]: row["token"] for row in recprep.vocabulary(folder, "item").to_pylist()}
    ((features, _, _),) = reader(folder, "train", batch_size=100)
    items = [tokens[number] for number in np.ravel(features["negatives/next_item"]).tolist()]
    users = [user.decode() for user in np.ravel(features["user"])]
    masked = {(users[row], items[at]) for row, at in np.argwhere(~np.asarray(features["negatives/mask"]))}
    return dict(zip(items, np.exp(features["negatives/log_q"]).tolist(), strict=True)), masked


@pytest.mark.parametrize("reader", [recprep.arrays, recprep.load])
def test_the_train_rows_give_items_weights_and_positives(tmp_path, reader):
    run(next_item(tmp_path), tmp_path / "out")
    chances, masked = drawn(tmp_path / "out", reader)
    assert chances == pytest.approx({item: count / len(TRAIN) for item, count in Counter(i for _, i in TRAIN).items()})
    assert masked == set(TRAIN)
    assert next(iter(recprep.dummy(tmp_path / "out")))[0]["negatives/next_item"].shape == (300, 1)


@pytest.mark.parametrize(("no_id", "ann", "bob"), [(None, "ann", "bob"), ("", "ann", "bob"), (None, 1, 2)])
def test_rows_without_an_id_are_not_one_user_or_one_item(tmp_path, no_id, ann, bob):
    columns = {"user": [no_id, no_id, ann, ann, bob, bob], "item": ["a", "b", "a", "c", None, ""]}
    sampler = {"item_id_field": "item", "user_id_field": "user", "attr_fields": ["item"], "num_sample": 99}
    run(table_config(tmp_path / "in", columns, negative_sampler=sampler), tmp_path / "out")
    ((features, _, _),) = recprep.arrays(tmp_path / "out", batch_size=9, shuffle=False)
    items = np.ravel(features["negatives/item"])
    assert set(items) == {b"a", b"b", b"c"}
    masked = [b"".join(sorted(set(items[~row]))) for row in features["negatives/mask"]]
    assert masked == [b"a", b"b", b"ac", b"ac", b"", b""]


def test_an_item_table_without_weights_is_refused_with_a_way_out(tmp_path):
    job = next_item(tmp_path, item_table="items") | {"tables": {"items": table(tmp_path / "items", item=["a"])}}
    with pytest.raises(recprep.ConfigError, match="no field 'weight'.*`distribution: uniform`"):
        run(job, tmp_path / "out")
    job["negative_sampler"]["distribution"] = "uniform"
    assert run(job, tmp_path / "out").rows.written == len(ROWS)


@pytest.mark.parametrize("is_named", [False, True])
def test_an_edge_that_only_a_held_out_row_has_is_not_used(tmp_path, is_named):
    users, items = zip(*ROWS, ("cy", "e"), strict=True)
    tables = {
        "edges": table(tmp_path / "edges", user=users, item=items),
        "items": table(tmp_path / "items", item=list("abcdef"), weight=[1, 1, 1, 1, 1, 5]),
    }
    paths = {"input_path": tables["items"]["inputs"], "pos_edge_input_path": tables["edges"]["inputs"]}
    config = next_item(tmp_path, **{"item_table": "items", "positive_table": "edges"} if is_named else paths)
    run(config | {"tables": tables if is_named else {}}, tmp_path / "out")
    chances, masked = drawn(tmp_path / "out")
    assert chances == pytest.approx(dict.fromkeys("abcde", 0.1) | {"f": 0.5}) and masked == {*TRAIN, ("cy", "e")}


def test_only_positive_rows_are_edges_and_a_named_table_has_its_filter(tmp_path):
    columns = {"user": ["ann", "ann", "bob"], "item": [1, 2, 2], "label": [1, 0, 0]}
    items = table(tmp_path / "items", item=[1, 2, 3, 4], weight=[1.0] * 4) | {
        "filter": [{"field": "item", "op": "<", "value": 4}]
    }
    sampler = {"item_id_field": "item", "user_id_field": "user", "attr_fields": ["item"], "num_sample": 99}
    config = table_config(tmp_path / "in", columns, tables={"items": items})
    run(config | {"negative_sampler": sampler | {"item_table": "items"}}, tmp_path / "out")
    ((features, _, _),) = recprep.arrays(tmp_path / "out", shuffle=False)
    negatives = features["negatives/item"].ravel()
    assert [set(negatives[row].tolist()) for row in features["negatives/mask"]] == [{2, 3}, {3}, {1, 3}]


SAMPLER = {"item_id_field": "item", "user_id_field": "user", "attr_fields": ["item"], "num_sample": 200}


def clicks(folder, rows, sampler=None, **more):
    """Each row has a user, an item, a label and a part, which is 1 if it is held out."""
    columns = dict(zip(("user", "item", "label", "part"), zip(*rows, strict=True), strict=True))
    splits = {"time": "part", "until": {"train": 1, "test": None}}
    return table_config(folder, columns, splits=splits, negative_sampler=SAMPLER | (sampler or {})) | more


def masked_items(folder, split="train"):
    """By user, for the rows of a split, the items that are masked; and all that are drawn."""
    ((features, _, _),) = recprep.arrays(folder, split, batch_size=100, last_batch="short")
    items, found = features["negatives/item"].ravel(), {}
    for user, allowed in zip(features["user"].ravel(), features["negatives/mask"], strict=True):
        found.setdefault(user.decode(), set()).update(items[~allowed].tolist())
    return found, set(items.tolist())


@pytest.mark.long
def test_a_held_out_click_needs_a_train_click_also_on_later_days(tmp_path):
    edges = table(tmp_path / "edges", user=["ann"] * 4, item=[1, 2, 3, 4])["inputs"]
    items = table(tmp_path / "items", item=[1, 2, 3, 4, 5], weight=[1] * 5)["inputs"]
    sampler = {"input_path": items, "pos_edge_input_path": edges}
    seen_then_held_out = [("ann", 1, 0, 0), ("ann", 1, 1, 1)]
    days = [
        [*seen_then_held_out, ("ann", 2, 1, 1), ("ann", 3, 1, 0), ("bob", 5, 1, 0)],
        [("ann", 5, 0, 0), ("ann", 3, 1, 1)],
        [("ann", 5, 0, 0), ("ann", 2, 1, 0)],
    ]
    for day, (rows, expected) in enumerate(zip(days, [{1, 3, 4}, {3, 4, 5}, {2, 3, 4, 5}], strict=True)):
        earlier = {"continue_from": tmp_path / str(day - 1)} if day else {}
        run(clicks(tmp_path / f"in{day}", rows, sampler), tmp_path / str(day), **earlier)
        assert masked_items(tmp_path / str(day))[0]["ann"] == expected


def test_an_unclicked_train_row_does_not_keep_the_edge_of_a_held_out_click(tmp_path):
    edges = table(tmp_path / "edges", user=["ann"], item=[1])["inputs"]
    rows = [("ann", 1, 0, 0), ("bob", 2, 1, 0), ("ann", 1, 1, 1), ("ann", 2, 0, 1)]
    run(clicks(tmp_path / "in", rows, {"pos_edge_input_path": edges}), tmp_path / "out")
    ((features, _, _),) = recprep.arrays(tmp_path / "out", "test", last_batch="short")
    assert (features["negatives/mask"] == (features["item"] != features["negatives/item"].T)).all()


def test_a_job_without_train_rows_takes_the_earlier_tables_less_what_is_erased(tmp_path):
    rows = [("ann", 1, 1, 0), ("ann", 2, 1, 0), ("bob", 3, 1, 0), ("bob", 2, 0, 0), ("bob", 4, 1, 0)]
    run(clicks(tmp_path / "in", rows), tmp_path / "0")
    later = clicks(tmp_path / "later", [("ann", 9, 1, 1), ("bob", 9, 1, 1)])
    later["preprocess"] = {"filter": {"field": "item", "op": "!=", "value": 4}}
    run(later, tmp_path / "1", transform_from=tmp_path / "0")
    assert masked_items(tmp_path / "1", "test") == ({"ann": {1, 2}, "bob": {3}}, {1, 2, 3})
    ((features, _, _),) = recprep.arrays(tmp_path / "1", "test", last_batch="short")
    chances = dict(zip(features["negatives/item"].flat, np.exp(features["negatives/log_q"]), strict=True))
    assert chances == pytest.approx({1: 0.25, 2: 0.5, 3: 0.25})
    later["preprocess"] = {"features": {"item": [{"hash": {"buckets": 9}}]}}
    with pytest.raises(recprep.DataError, match="cannot stand in, since they lack today's feature 'item'"):
        run(later, tmp_path / "2", transform_from=tmp_path / "0")


def test_earlier_features_of_every_type_are_taken_as_they_were(tmp_path):
    def job(name, part):
        columns = {"item": ["a", "bc"], "tags": [["x", "yz"], []], "price": [1.5, 2], "part": [part] * 2}
        sampler = {"item_id_field": "item", "attr_fields": ["item", "tags", "price"], "num_sample": 20}
        config = table_config(tmp_path / name, columns, negative_sampler=sampler)
        config["splits"] = {"time": "part", "until": {"train": 1, "test": None}}
        return config | {"preprocess": {"downcast": {"features": {"price": "bfloat16"}}}}

    run(job("in", 0), tmp_path / "0")
    run(job("later", 1), tmp_path / "1", transform_from=tmp_path / "0")
    assert len({(tmp_path / day / "sampler/features.tfrecord").read_bytes() for day in "01"}) == 1


def test_rows_that_like_nothing_mask_only_their_own_items(tmp_path):
    run(clicks(tmp_path / "in", [("ann", 1, 0, 0), ("bob", 2, 0, 0)]), tmp_path / "out")
    assert masked_items(tmp_path / "out")[0] == {"ann": {1}, "bob": {2}}
    assert next(iter(recprep.load(tmp_path / "out", batch_size=2)))[0]["negatives/mask"].shape == (2, 200)


@pytest.mark.long
def test_a_pending_row_weighs_on_its_own_day_alone(tmp_path):
    def day(number, items):
        times = [1_700_000_000_000 + number * 86_400_000 + at * 7_200_000 for at in range(len(items))]
        config = table_config(tmp_path / f"in{number}", {"time": times, "item": items}, time="time", keep_state=True)
        config["joins"] = [{"by": "item", "aggregates": {"views": {"op": "count"}}}]
        return config | {"negative_sampler": {"item_id_field": "item", "attr_fields": ["item"], "num_sample": 99}}

    assert run(day(0, [1, 2]), tmp_path / "0").rows.pending == 1
    run(day(1, [3, 4]), tmp_path / "1", continue_from=tmp_path / "0")
    assert [set(read_all(tmp_path / day)[0]["negatives/item"].flat) for day in "01"] == [{1, 2}, {3, 4}]


@pytest.mark.parametrize("name", ["views", "time"])
def test_an_attribute_that_changes_with_time_is_refused(tmp_path, name):
    config = next_item(tmp_path, attr_fields=["item", name]) | {"tasks": {}}
    config["joins"].append({"by": "item", "aggregates": {"views": {"op": "count"}}})
    with pytest.raises(recprep.ConfigError, match=f"attr_fields: '{name}' depends on a row's time"):
        run(config, tmp_path / "out")


def test_what_only_the_item_table_has_gets_an_id(tmp_path):
    items = table(tmp_path / "items", item=[1, 2], tags=[["x"], ["y", "z"]], shop=["s", "t"], weight=[1, 1])
    sampler = {"item_id_field": "item", "attr_fields": ["item", "tags", "shop"], "num_sample": 9}
    chains = {"item": ["vocabulary"], "tags": ["vocabulary"], "shop": [{"vocabulary": {"min_count": 2}}]}
    config = table_config(tmp_path / "in", {"item": [1, 1], "tags": [["x"], []], "shop": ["s", "s"]})
    config |= {"negative_sampler": sampler | {"input_path": items["inputs"]}, "preprocess": {"features": chains}}
    run(config, tmp_path / "out")
    listed = {name: recprep.vocabulary(tmp_path / "out", name).to_pydict() for name in chains}
    assert {name: dict(zip(each["token"], each["count"], strict=True)) for name, each in listed.items()} == {
        "item": {1: 2, 2: 0},
        "tags": {"x": 1, "y": 0, "z": 0},
        "shop": {"s": 2},
    }


@pytest.mark.parametrize("is_named", [False, True])
def test_an_attribute_may_be_joined_to_the_rows_and_to_the_item_table(tmp_path, is_named):
    genres = table(tmp_path / "genres", item=[1, 2, 3], genre=["pop", "n/a", "jazz"])
    genres["input_fields"][1] |= {"ignore_val": "n/a", "default_val": "other"}
    join = {"table": "genres", "by": "item", "fields": ["genre"]}
    items = table(tmp_path / "items", item=[1, 2, 3], **{} if is_named else {"genre": ["pop", "n/a", "jazz"]})
    sampler = {"item_id_field": "item", "attr_fields": ["item", "genre"], "distribution": "uniform", "num_sample": 60}
    config = table_config(
        tmp_path / "in", {"item": [1]}, joins=[join], preprocess={"features": {"genre": ["vocabulary"]}}
    )
    config["tables"] = {"genres": genres} | ({"items": items | {"joins": [join]}} if is_named else {})
    config["negative_sampler"] = sampler | ({"item_table": "items"} if is_named else {"input_path": items["inputs"]})
    run(config, tmp_path / "out")
    tokens = {row["id"]: row["token"] for row in recprep.vocabulary(tmp_path / "out", "genre").to_pylist()}
    features = read_all(tmp_path / "out")[0]
    found = zip(features["negatives/item"].flat, features["negatives/genre"].flat, strict=True)
    assert {item: tokens[genre] for item, genre in found} == {1: "pop", 2: "other", 3: "jazz"}


@pytest.mark.long
def test_a_series_of_the_first_release_includes_the_item_table_only_when_told(tmp_path):
    case = ROOT / "tests" / "cases" / "version1"
    with tarfile.open(case / "datasets.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    job = yaml.safe_load((case / "columnar.yaml").read_text())
    (items := tmp_path / "items.csv").write_text("item,genre,weight\nunheard-of,g,1\n")
    sampler = job["negative_sampler"] | {"input_path": str(items), "pos_edge_input_path": None}
    earlier, lines = tmp_path / "columnar", (case / "clicks.jsonl").read_text().splitlines(keepends=True)
    for day, told in enumerate([{}, {}, {"include_items": True}]):
        (path := tmp_path / f"{day}.jsonl").write_text("".join(lines[5 * day : 5 * day + 5]))
        run(job | {"inputs": str(path), "negative_sampler": sampler | told}, tmp_path / str(day), continue_from=earlier)
        earlier = tmp_path / str(day)
        assert ("unheard-of" in recprep.vocabulary(earlier, "item")["token"].to_pylist()) == bool(told)
