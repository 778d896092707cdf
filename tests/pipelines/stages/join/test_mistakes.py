"""What joins refuse, in the config and in the data."""

import json

import pytest

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError, DataError
from recprep.transforms.plan import compile_plan
from recprep.transforms.plan.joins.words import describe_joins
from tests.pipelines.stages.join.logs import CONFIG, START, job, rows_of
from tests.support import fields, run

LOG = fields(time="TIME", user="INT64", item="STRING", rating="FLOAT", tags=("INT64", -1))
ITEMS = {"inputs": "x", "input_fields": fields(item="STRING", user="STRING", price="FLOAT")}
BASE = {
    "inputs": "x",
    "input_fields": LOG,
    "time": "time",
    "tables": {"items": ITEMS, "clicks": {"inputs": "x", "input_fields": LOG, "time": "time"}},
    "tasks": {"liked": {"from": "rating", "at_least": 4}},
}
CLICKED = {"clicked": {"events": {"table": "clicks", "by": "user", "within": "1h"}}}
PRICE = {"table": "items", "by": "item", "fields": ["price"]}
IDS = {"operations": ["vocabulary"]}


def plan(**changes):
    return compile_plan(Config.parse(BASE | changes), bytes)


def own(**aggregate):
    return [{"by": "user", "aggregates": {"x": aggregate}}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"joins": [PRICE | {"table": "item"}]}, "joins.0.table: 'item' is not among `tables`. Did you mean 'items'"),
        ({"joins": [PRICE | {"by": "user"}]}, "'user' is int64 in the input, but 'user' is bytes in the table 'items'"),
        ({"joins": [PRICE | {"fields": ["prize"]}]}, "in the table 'items': 'prize' .* Did you mean 'price'"),
        ({"joins": [PRICE | {"fields": ["user"]}]}, "already a field called 'user'"),
        ({"joins": [PRICE | {"window": "1d"}]}, "joins.0.window: the table 'items' has no `time`"),
        ({"joins": [PRICE | {"ties": "ordered"}]}, "for a key's own rows"),
        ({"joins": own(op="count"), "time": None}, "the input needs a `time`"),
        ({"joins": own(op="mean", of="liked")}, "'rating' is known only some time after its row"),
        ({"joins": own(op="last", of="rating")}, "'rating' is known only some time after its row"),
        ({"joins": own(op="count", where={"field": "rating", "op": ">", "value": 3})}, "Give the join a `delay`"),
        ({"joins": own(op="mean", of="clicked", window="1h"), "tasks": CLICKED}, "known only after 1h"),
        ({"joins": [own(op="count")[0] | {"by": "clicked"}], "tasks": CLICKED}, "gives the outcome away"),
        ({"joins": own(op="sum", of="item")}, "'item' is bytes, but must be int64 or float32"),
        ({"joins": own(op="last", of="tags", length=3)}, "must have one value a row"),
        ({"preprocess": {"filter": {"field": "item", "op": "not in", "value": "a, b"}}}, "write a list in brackets"),
        ({"joins": own(op="count", length=3)}, "`length` goes with `op: last`"),
        ({"joins": own(op="count", window=7)}, "write a number and its unit"),
        ({"tasks": {"y": {"events": {"table": "items", "by": "item", "within": "1h"}}}}, "'items' needs a `time`"),
        ({"tasks": {"y": {"feature": "item"}}}, "add a `vocabulary`"),
        (
            {"tasks": {"y": {"feature": "id"}}, "preprocess": {"features": {"id": {"from": "item", **IDS}}}},
            "tasks.y: 'item' would give the label away",
        ),
        (
            {"tasks": {"y": {"feature": "item"}}, "preprocess": {"features": {"item": IDS}}, "joins": [PRICE]},
            "tasks.y: 'price' would give the label away",
        ),
        ({"tasks": {"user": {"from": "rating"}}}, "already a field of this name"),
        ({"sessions": {"by": "user", "gap": "1h"}}, "tasks.liked: a session has many rows"),
        ({"sessions": {"by": "user", "gap": "1h"}, "tasks": {}}, "'tags' has several values a row"),
        ({"sessions": {"by": "usr", "gap": "1h"}, "tasks": {}}, "sessions.by: 'usr'"),
        ({"splits": {"leave_last": {"by": "user"}}, "time": None}, "splits.leave_last: the config needs a `time`"),
        (
            {"joins": [PRICE], "tables": {"items": ITEMS | {"joins": [PRICE]}}},
            "'items' joins 'items', which is a circle",
        ),
        (
            {
                "tasks": {"clicked": {"events": CLICKED["clicked"]["events"] | {"by": {"x": "user"}}}},
                "joins": own(op="count", of="clicked"),
            },
            "which is a circle",
        ),
    ],
)
def test_mistakes_in_the_config(changes, message):
    with pytest.raises(ConfigError, match=message):
        plan(**changes)


def test_joins_on_one_key_share_a_sort_and_wait_only_for_what_they_need():
    tables = {name: table | {"inputs": "x"} for name, table in CONFIG["tables"].items()}
    config = Config.parse(CONFIG | {"inputs": "x", "tables": tables})
    rounds = compile_plan(config, bytes).logs[None].rounds
    assert [[grouping.sides[""].by for grouping in some] for some in rounds] == [
        [("item", "user"), ("item",)],
        [("shop",), ("user",)],
        [("user",), ("shop",), ("item",)],
    ]
    assert Config.parse(config.model_dump(mode="json", by_alias=True)).joins == config.joins
    words = list(describe_joins(config))
    assert "join town: from the row of shops with the row's shop as name" in words
    assert (
        "join sales: the sum of price over clicks with the same shop, up to 2s before the row's time, "
        "that instant excluded"
    ) in words


def views(**changes):
    log = fields(time="TIME", item="INT64")
    tables = {"items": {"input_fields": fields(item="INT64", price="FLOAT")}}
    return {
        "input_fields": log,
        "time": "time",
        "tables": tables,
        "joins": [PRICE],
        "output": {"shuffle": False},
    } | changes


ROWS = [{"time": START + number, "item": number} for number in range(3)]


@pytest.mark.parametrize("held_whole", [True, False])
def test_a_repeated_key_names_both_places(tmp_path, monkeypatch, held_whole):
    monkeypatch.setattr("recprep.pipelines.stages.join.results.BROADCAST_BYTES", held_whole << 20)
    items = [{"item": item, "price": 1} for item in (1, 9, 2, 9)]
    with pytest.raises(DataError, match=r"'items' has item 9 twice: in .*0.jsonl, line 2 and in .*1.jsonl, line 2"):
        job(tmp_path, views(), {"rows": ROWS, "items": items}, files=2)


def test_a_join_that_matches_nothing_fails(tmp_path):
    with pytest.raises(DataError, match="joins.0: none of the 3 rows finds a match in the table 'items' by item"):
        job(tmp_path, views(), {"rows": ROWS, "items": [{"item": 9, "price": 1}]})


@pytest.mark.parametrize(
    ("kind", "time", "message"),
    [
        ("INT64", START // 1000, "'time': 1700000000 is not a time in milliseconds, .* with 'time' of the input"),
        ("TIME", 19_700, "'time' of the input runs from 2023-11-14 .* 'time' of the table 'items' from 1970-01-01"),
    ],
)
def test_times_in_unlike_units_name_both_sides(tmp_path, kind, time, message):
    tables = {"items": {"input_fields": fields(item="INT64", price="FLOAT", time=kind), "time": "time"}}
    with pytest.raises(DataError, match=message):
        job(tmp_path, views(tables=tables), {"rows": ROWS, "items": [{"item": 1, "price": 1, "time": time}]})


def test_bad_rows_are_accounted_for_and_seen_by_no_one(tmp_path):
    joins = [PRICE, {"by": "price", "aggregates": {"alike": {"op": "count"}}}]
    config = views(joins=joins, ignore_data_errors=True, max_rejected_fraction=0.5)
    config["joins"][1]["by"], config["tables"]["items"]["input_fields"] = "price", fields(item="INT64", price="INT64")
    items = [{"item": 0, "price": 5}, {"item": 1, "price": "dear"}, {"item": 2, "price": 5}]
    manifest = job(tmp_path, config, {"rows": [{"item": 0}, *ROWS], "items": items})
    assert [(row["price"], row["alike"]) for row in rows_of(tmp_path)] == [(5, 0), (0, 0), (5, 1)]
    assert (manifest.rejected_by_reason, manifest.tables["items"].rejected) == ({"absent time": 1}, 1)
    (path,) = (tmp_path / "out" / "rejects").glob("table-*")
    assert json.loads(path.read_text())["line"] == 2


def test_a_window_of_days_says_where_the_events_end(tmp_path):
    day, hour = 1_704_067_200_000, 3_600_000
    (tmp_path / "2024/01/01").mkdir(parents=True)
    (tmp_path / "2024/01/01/clicks.csv").write_text(f"time,item\n{day + 5},1\n")
    (tmp_path / "rows.csv").write_text("time,item\n" + "".join(f"{day + t},1\n" for t in (0, 23 * hour, 23 * hour + 1)))
    log, window = fields(time="TIME", item="INT64"), {"data_root": str(tmp_path), "end_date": "2024-01-01", "days": 1}
    config = {"inputs": str(tmp_path / "rows.csv"), "input_fields": log, "time": "time"}
    config["tables"] = {"clicks": {"explicit_date_inputs": window, "input_fields": log, "time": "time"}}
    events = {"table": "clicks", "by": "item", "within": "1h"}
    assert run(config | {"tasks": {"y": {"events": events}}}, tmp_path / "a").rows.pending == 1
    cut_short = config["tables"]["clicks"] | {"filter": {"field": "time", "op": "<", "value": "2024-01-01T12:00"}}
    with pytest.raises(DataError, match="of 3 read, 3 pending"):
        run(config | {"tasks": {"y": {"events": events}}, "tables": {"clicks": cut_short}}, tmp_path / "c")
    with pytest.raises(DataError, match="of 3 read, 3 pending"):
        run(config | {"tasks": {"y": {"events": events | {"until": "2024-01-01T00:59"}}}}, tmp_path / "b")
