"""A sampler that needs no files, and one whose tables are the config's."""

import json
from collections import Counter

import numpy as np
import pytest

import recprep
from tests.pipelines.job.ranking.test_catalogue import table
from tests.pipelines.report.logs import command
from tests.support import run, table_config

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


@pytest.mark.parametrize("is_named", [False, True])
def test_an_edge_that_only_a_held_out_row_has_is_not_used(tmp_path, is_named):
    users, items = zip(*ROWS, ("cy", "e"), strict=True)
    tables = {
        "edges": table(tmp_path / "edges", user=users, item=items),
        "items": table(tmp_path / "items", item=list("abcdef"), weight=[1, 1, 1, 1, 1, 5]),
    }
    paths = {"input_path": tables["items"]["inputs"], "pos_edge_input_path": tables["edges"]["inputs"]}
    config = next_item(tmp_path, **{"item_table": "items", "positive_table": "edges"} if is_named else paths)
    config["preprocess"]["features"]["item"] = [{"vocabulary": {"include": "items"}}]
    run(config | {"tables": tables}, tmp_path / "out")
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


def test_check_reads_the_head_of_an_item_table(tmp_path, capsys):
    (tmp_path / "items.csv").write_text("item,weight\na,-1\n")
    config = next_item(tmp_path, input_path=str(tmp_path / "items.csv"))
    (tmp_path / "job.yaml").write_text(json.dumps(config))
    status, *printed = command(capsys, "check", tmp_path / "job.yaml")
    assert status == 1 and "the weight is -1" in str(printed)
