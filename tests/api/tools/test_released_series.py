"""A series of three days that commit 6169fc8 wrote, with state. BokehJS is cut out of its report.html.

Its third day is the oracle for today's code, which continues the second.
"""

import csv
import shutil
import tarfile

import pyarrow.parquet as pq
import pytest
import yaml

import recprep
from tests import support
from tests.generated.running import read
from tests.pipelines.report import logs

CASE = support.ROOT / "tests" / "cases" / "series"


@pytest.fixture
def series(tmp_path, monkeypatch):
    shutil.copytree(CASE, tmp_path, dirs_exist_ok=True)
    with tarfile.open(CASE / "days.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAY", "3")
    return tmp_path


def upgraded():
    """As the changelog says: `of: rating` could be the field or its label."""
    config = yaml.safe_load((CASE / "job.yaml").read_text().replace("${DAY}", "3"))
    config["joins"][1]["aggregates"]["likes"]["of"] = "tasks.rating"
    return config | {"wait_for_late": "0s"}


def tokens_of(folder):
    return {row["id"]: row["token"] for row in recprep.vocabulary(folder, "item").to_pylist()}


def with_tokens(folder):
    """The fit now counts pending rows too, which gives new tokens their ids in another order."""
    tokens = tokens_of(folder)
    return {
        row: (split, columns | {name: [tokens.get(at, at) for at in columns[name]] for name in ("item", "history")})
        for row, (split, columns) in read(folder).items()
    }


def users_in_state(folder):
    return set(pq.read_table(folder / "state/current/joins.1-by-user")["user"].to_pylist())


def test_it_opens_whole(series, capsys):
    rows = {row: columns for day in "123" for row, (_, columns) in read(series / f"day{day}").items()}
    views = [row for day in "123" for row in csv.DictReader((CASE / f"views-{day}.csv").read_text().splitlines())]
    assert len(rows) == len(views) - recprep.manifest("day3").rows.pending
    for view in (view for view in views if int(view["id"]) in rows):
        assert rows[int(view["id"])]["rating"] == [int(view["rating"]) >= 4]
    together = recprep.arrays("day*/", "train", batch_size=1, shuffle=False)
    assert len(list(together)) == sum(recprep.manifest(f"day{day}").splits["train"].rows for day in "123")
    assert logs.command(capsys, "verify", "day3")[0] == 0


def test_the_transformer_says_how_to_get_a_dataset_that_it_opens(series):
    with pytest.raises(recprep.DatasetError, match="earlier release.*--transform-from"):
        recprep.transformer("day2")
    support.run(upgraded() | {"keep_state": False, "wait_for_late": None}, "again", transform_from="day2")
    transform, items = recprep.transformer("again"), recprep.vocabulary("day2", "item").to_pydict()
    request = {name: [None] * len(items["id"]) for name in transform.fields} | {"item": items["token"]}
    assert transform(request)["item"][:, 0].tolist() == items["id"]


def test_it_goes_on_as_it_would_have(series):
    with pytest.raises(recprep.ConfigError, match="'rating' is both a field and a task"):
        support.run("job.yaml", "refused", continue_from="day2")
    support.run(upgraded(), "next", continue_from="day2")
    assert with_tokens(series / "next") == with_tokens(series / "day3")
    assert tokens_of("next").items() >= tokens_of("day2").items()
    assert next(iter(recprep.arrays(["day1", "day2", "next"], "train", batch_size=4)))


def test_its_state_follows_a_task_that_is_renamed(series):
    config = upgraded()
    config["tasks"]["liked"] = config["tasks"].pop("rating") | {"from": "rating"}
    config["joins"][1]["aggregates"]["likes"]["of"] = "liked"
    support.run(config, "next", continue_from="day2")
    likes = [{row: each["likes"] for row, (_, each) in read(series / day).items()} for day in ("next", "day3")]
    assert likes[0] == likes[1]


def test_it_goes_on_with_a_new_filter_that_erases_a_user(series):
    config = upgraded()
    config["preprocess"]["filter"] = [
        {"field": "user", "op": "!=", "value": "flo"},
        {"field": "price", "op": "present"},
    ]
    support.run(config, "next", continue_from="day2")
    assert read(series / "next").keys() < read(series / "day3").keys()
    assert "flo" in users_in_state(series / "day3") - users_in_state(series / "next")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("window: 30h", "window: 31h", "spent"),
        ("value: app", "value: web", "spent"),
        ("default_val: 1", "default_val: 2", "price"),
        ("buckets: 50", "buckets: 51", "user"),
        ("part: hour", "part: hour, timezone: Asia/Tokyo", "hour"),
        ("within: 3h", "within: 2h", "clicked|rate"),
        ("train: 0.7, test: 0.3", "train: 0.6, test: 0.4", "splits"),
    ],
)
def test_a_changed_meaning_is_refused(series, old, new, named):
    text = yaml.safe_dump(upgraded(), default_flow_style=True, width=10_000, sort_keys=False)
    assert old in text
    with pytest.raises(recprep.ConfigError, match=named):
        support.run(yaml.safe_load(text.replace(old, new)), "next", continue_from="day2")


def test_it_lends_its_fit(series):
    config = upgraded() | {"inputs": "views-*.csv", "keep_state": False}
    config["tables"]["clicks"]["inputs"] = "clicks-*.csv"
    support.run(config, "whole", transform_from="day3")
    whole, last = read(series / "whole"), read(series / "day3")
    assert {row: whole[row] for row in last} == last
