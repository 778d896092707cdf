"""`keep_state`: however a log is cut into runs, they give what one run does."""

import json
import random
import shutil
import signal
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

from recprep.pipelines.job import wiring
from recprep.pipelines.stages.fit.earlier import earlier_manifest
from recprep.pipelines.stages.join import answer
from recprep.pipelines.stages.shuffle import group, runs
from recprep.pipelines.stages.shuffle.pages import Page, listed_runs
from recprep.pipelines.stages.state.index import earlier_state, write_earlier_state
from recprep.schemas.errors import ConfigError, DataError, DatasetError
from recprep.terminal.text import accounting
from tests.pipelines.runners.jobs import files
from tests.pipelines.runners.processes import command, strike
from tests.pipelines.stages.join import oracle
from tests.pipelines.stages.join.logs import CONFIG, LOG, START, job, random_logs, rows_of, written
from tests.support import fields, shard_bytes

KEEP = {"keep_state": True, "max_lateness": "2s", "wait_for_late": "2s"}


def between(data, start, stop):
    def cut(rows):
        return [row for row in rows if start <= (row["time"] - START) / 1000 < stop]

    return data | {name: cut(data[name]) for name in ("rows", "clicks")}


def series(folder, config, data, cuts):
    """Runs for the seconds between the cuts, and gives all their rows."""
    manifests = []
    for day, ends in enumerate(zip([0, *cuts], [*cuts, 99], strict=True)):
        earlier = folder / str(day - 1) / "out" if day else None
        manifests.append(job(folder / str(day), config, between(data, *ends), continue_from=earlier))
    return manifests, [
        row for day, each in enumerate(manifests) if each.rows.written for row in rows_of(folder / str(day))
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_log_cut_into_runs_gives_the_rows_of_one(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(answer, "SWEEP_BYTES", 30_000)  # Too little for the commonest user.
    data, cuts = random_logs(seed), sorted(random.Random(seed).sample(range(3, 38, 2), 2)) if seed else [4, 17, 30]
    # Histories go on holding an item that no row is written for.
    config = CONFIG | {
        "preprocess": {"filter": [*CONFIG["preprocess"]["filter"], {"field": "item", "op": "!=", "value": 2}]}
    }
    manifests, rows = series(tmp_path, config | KEEP, data, cuts)
    wanted, pending = oracle.expected(config | KEEP, data)
    assert sorted(rows, key=lambda row: row["id"]) == oracle.as_stored(wanted, manifests[-1].schema)
    assert [each.rows.resumed for each in manifests] == [0, *(each.rows.pending for each in manifests[:-1])]
    assert manifests[-1].rows.pending == pending and (seed or not manifests[0].rows.written)


def test_workers_get_a_state_of_many_runs_as_a_few_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(answer, "PART_BYTES", 500)
    monkeypatch.setattr(runs, "RUN_BYTES", 1)
    monkeypatch.setattr(group, "_RUNS_A_PAGE", 2)
    held, kept, named = [], [], []

    def write_and_look(job, state):
        write_earlier_state(job, state)
        layers = [layer for each in earlier_state(job).groups.values() for layer in each.layers]
        held.extend(layers)
        named.extend(earlier_manifest(job).paths)
        kept.extend(run.path for layer in listed_runs(layers) for run in layer)

    monkeypatch.setattr(wiring, "write_earlier_state", write_and_look)
    data = random_logs(0)
    manifests, rows = series(tmp_path, CONFIG | KEEP, data, [25])
    wanted, _ = oracle.expected(CONFIG | KEEP, data)
    assert sorted(rows, key=lambda row: row["id"]) == oracle.as_stored(wanted, manifests[-1].schema)
    assert len(held) < len(kept) / 2 and not named
    assert all(len(layer) <= 2 or isinstance(layer[0], Page) for layer in held)
    state = tmp_path / "0/out/state"
    assert sorted(kept) == sorted(map(str, [*state.glob("records/*/*"), *state.glob("pending/*")]))


def test_a_pending_row_waits_for_late_events_and_keeps_its_days_snapshot(tmp_path):
    log, minute = fields(id="INT64", time="TIME", item="INT64"), 60_000
    config = {
        "input_fields": log,
        "time": "time",
        "keep_state": True,
        "wait_for_late": "10m",
        "tables": {
            "clicks": {"input_fields": log, "time": "time"},
            "items": {"input_fields": fields(item="INT64", price="INT64")},
        },
        "tasks": {"clicked": {"events": {"table": "clicks", "by": "id", "within": "5m"}}},
        "joins": [
            {"table": "items", "by": "item", "fields": ["price"]},
            {"table": "clicks", "by": "id", "aggregates": {"clicks": {"op": "count", "window": "30m"}}},
            {"table": "clicks", "by": {"id": "item"}, "fields": {"latest": "id"}},
            {"table": "items", "by": {"latest": "item"}, "fields": {"latest_price": "price"}},
        ],
    }

    def day(name, rows, clicks, price, **options):
        data = {
            name: [{"id": id_, "time": START + at * minute, "item": item} for id_, at, item in some]
            for name, some in (("rows", rows), ("clicks", clicks))
        }
        items = [{"item": item, "price": price + item} for item in (1, 7, 8)]
        manifest = job(tmp_path / name, config, data | {"items": items}, **options)
        current = pq.read_table(tmp_path / name / "out/state/current/joins.1-by-id").to_pylist()
        written = {row["id"]: (row["clicked"], row["price"], row["latest_price"]) for row in rows_of(tmp_path / name)}
        return manifest, written, {row["id"]: row["clicks"] for row in current}

    clicks = [(7, 40, 2), (7, 40, 3), *((9, at, 0) for at in range(40, 61)), (9, 10**6, 0)]  # The last clock is wrong.
    manifest, written, current = day("0", [(1, 10, 1), (2, 52, 1), (3, 58, 1)], clicks, 100)
    assert "tasks.clicked.events is complete only until 2023-11-14 23:02" in accounting(manifest)  # Minute 49.
    assert (written, current[7]) == ({1: (0, 101, 0)}, 2)
    clicks = [(2, 55, 0), (8, 56, 3), (9, 200, 0)]
    manifest, written, current = day("1", [(4, 100, 1)], clicks, 200, continue_from=tmp_path / "0/out")
    assert written == {2: (1, 101, 107), 3: (0, 101, 208), 4: (0, 201, 0)}
    assert "late, in clicks: 2 row(s)" in accounting(manifest) and current[7] == 0
    assert not any(name.startswith("\0") for name in manifest.absent)


def test_open_sessions_go_on_with_their_joined_values(tmp_path):
    config = KEEP | {
        "input_fields": fields(id="INT64", time="TIME", user="STRING", item="INT64"),
        "time": "time",
        "joins": [{"by": "item", "window": "5s", "fields": {"viewer": "user"}, "aggregates": {"n": {"op": "count"}}}],
        "sessions": {"by": "user", "gap": "1s", "min_length": 2, "max_length": 12},
        "preprocess": {"filter": [{"field": "user", "op": "present"}]},
    }
    data = random_logs(2)
    (one,), whole = series(tmp_path / "one", config, data, [])
    manifests, rows = series(tmp_path, config, data, [11, 26])
    assert sorted(rows, key=repr) == sorted(whole, key=repr)
    assert manifests[1].rows.resumed > 5 and manifests[-1].rows.pending == one.rows.pending
    config["preprocess"] = {"filter": [*config["preprocess"]["filter"], {"field": "user", "op": "!=", "value": "a"}]}
    job(tmp_path / "erased", config, between(data, 26, 99), continue_from=tmp_path / "1/out")
    assert {each for row in rows_of(tmp_path / "erased") for each in row["viewer"]} == {b"", b"b", b"c"}


DAILY = KEEP | {
    "input_fields": fields(id="INT64", time="TIME", user="STRING", item="INT64"),
    "time": "time",
    "tables": {"clicks": {"input_fields": LOG, "time": "time"}},
    "tasks": {"clicked": {"events": {"table": "clicks", "by": ["user", "item"], "within": "3s"}}},
    "joins": [
        {"table": "clicks", "by": "user", "aggregates": {"history": {"op": "last", "of": "item", "length": 2}}},
        {"by": "item", "aggregates": {"views": {"op": "count"}, "viewer": {"op": "last", "of": "user"}}},
    ],
    "preprocess": {"downsample_negatives": {"keep_rate": 0.5}},
}
DATA = {
    name: [row | {"user": f"user-{row['user']}"} for row in random_logs(3, 400)[name]] for name in ("rows", "clicks")
}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    series(folder := tmp_path_factory.mktemp("days"), DAILY, between(DATA, 0, 30), [15])
    return folder


def next_day(days, folder, data=None, **changes):
    return job(folder, DAILY | changes, data or between(DATA, 30, 40), continue_from=days / "1" / "out")


def state_of(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in (folder / "out" / "state").rglob("*")
        if path.is_file()
    }


def test_the_state_does_not_grow_and_has_each_keys_aggregates(days):
    first, second = (sum(len(data) for name, data in state_of(days / day).items() if "records" in name) for day in "01")
    assert second < 1.3 * first
    seen, current = between(DATA, 0, 30), days / "1" / "out" / "state" / "current"
    clicks = sorted(seen["clicks"], key=lambda row: row["time"])
    assert {row["user"]: row["history"] for row in pq.read_table(current / "joins.0-by-user").to_pylist()} == {
        user: [row["item"] for row in clicks if row["user"] == user][-2:] for user in {row["user"] for row in clicks}
    }
    views = pq.read_table(current / "joins.1-by-item").sort_by("item")["views"].to_pylist()
    assert views == np.bincount([row["item"] for row in seen["rows"] if row["item"] is not None]).tolist()


def test_a_killed_run_leaves_yesterday_whole_and_is_finished_to_the_same_bytes(days, tmp_path):
    (config := tmp_path / "job.yaml").write_text(json.dumps(written(tmp_path, DAILY, between(DATA, 15, 30))))
    yesterday, out = files(days / "0" / "out"), tmp_path / "out"
    arguments = "run", config, "--output", out, "--continue-from", days / "0" / "out"
    full = command(*arguments, before=[partial(strike, out, 8, "full disk")])
    assert full.code == 1 and "No space left" in full.output
    for point in (12, 20, 20):
        assert command(*arguments, before=[partial(strike, out, point, "kill")]).code == -signal.SIGKILL
        assert files(days / "0" / "out") == yesterday
    assert command(*arguments).code == 0
    assert files(days / "0" / "out") == yesterday and state_of(tmp_path) == state_of(days / "1")
    assert shard_bytes(out) == shard_bytes(days / "1" / "out")


def test_an_excluded_user_leaves_the_state_and_late_rows_are_bad(days, tmp_path):
    assert any(b"user-a" in data for data in state_of(days / "1").values())
    data = between(DATA, 30, 40)
    data["rows"] += [{"id": 900 + at, "time": START + 1000 * at, "user": "new", "item": 1} for at in (26, 27)]
    changes = {"preprocess": {"filter": [{"field": "user", "op": "not in", "value": ["user-a"]}]}}
    manifest = next_day(days, tmp_path, data, ignore_data_errors=True, max_rejected_fraction=0.1, **changes)
    assert not any(b"user-a" in data for data in state_of(tmp_path).values())
    assert manifest.rejected_by_reason == {"too late": 1}
    assert manifest.late_rows == {"": 1}
    assert b"user-a" not in {row["viewer"] for row in rows_of(tmp_path)}
    (late,) = (row for row in rows_of(tmp_path) if row["id"] == 927)
    before = [row["user"] for row in between(DATA, 0, 27)["rows"] if row["item"] == 1]
    assert sum(user != "user-a" for user in before) <= late["views"] <= len(before)  # Totals do not say whose they are.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keep_state": False}, "keep_state: .* would be lost"),
        ({"joins": [*DAILY["joins"], {"by": "user", "aggregates": {"n": {"op": "count"}}}]}, "joins.2: this is new"),
        (
            {"seed": 1, "splits": {"fractions": {"train": 0.5, "test": 0.5}, "key": "user"}},
            "splits: the config has a split by a key",
        ),
        (
            {"tasks": {"clicked": {"events": DAILY["tasks"]["clicked"]["events"] | {"within": "4s"}}}},
            r"tasks.clicked: the config has join \(op flag, within 4s\)",
        ),
        (
            {
                "tables": {
                    "clicks": {"input_fields": [LOG[0], LOG[1] | {"timezone": "+01:00"}, *LOG[2:]], "time": "time"}
                }
            },
            r"the config has read \(field time, table clicks, timezone \+01:00\)",
        ),
        ({"input_fields": fields(id="FLOAT", time="TIME", user="STRING", item="INT64")}, "field id, dtype float32"),
    ],
)
def test_a_change_that_the_state_does_not_fit_is_refused_by_key(days, tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        next_day(days, tmp_path, **changes)


def test_a_tables_file_is_not_read_twice_and_a_damaged_state_is_noticed(days, tmp_path):
    with pytest.raises(DataError, match=r"clicks/0.jsonl was read by an earlier run"):
        next_day(days, tmp_path / "twice", between(DATA, 30, 40) | {"clicks": between(DATA, 15, 30)["clicks"]})
    shutil.copytree(days / "1", tmp_path / "1")
    path = next(path for path in (tmp_path / "1/out/state/records").rglob("*") if path.is_file())
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(
        DatasetError, match=r"state/records/.* fails its checksum .* run the job that wrote .*/1/out again"
    ):
        next_day(tmp_path, tmp_path / "2")


def test_a_table_may_be_read_whole_each_day(tmp_path):
    config = KEEP | {
        "wait_for_late": "0s",
        "input_fields": fields(time="TIME", item="INT64"),
        "time": "time",
        "tables": {"prices": {"input_fields": LOG, "time": "time", "keep_state": False}},
        "joins": [{"table": "prices", "by": "item", "fields": ["price"], "aggregates": {"changes": {"op": "count"}}}],
    }
    prices = [{"id": 0, "time": START + at, "user": "a", "item": 1, "price": at, "seen": True} for at in (1, 5)]
    job(tmp_path / "0", config, {"rows": [{"time": START + 3, "item": 1}], "prices": prices})
    job(
        tmp_path, config, {"rows": [{"time": START + 9, "item": 1}], "prices": prices}, continue_from=tmp_path / "0/out"
    )
    assert [(row["price"], row["changes"]) for row in rows_of(tmp_path)] == [(5, 2)]
