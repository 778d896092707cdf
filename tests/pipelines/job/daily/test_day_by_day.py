"""Day by day gives the rows and values of one run, whatever is late, repeated or pending."""

import pytest

import recprep
from recprep.terminal.text import accounting
from recprep.tools.diff import diff
from tests.pipelines.job.daily.series import CLICKED, LOG, Series, spread
from tests.pipelines.report.logs import command
from tests.support import fields

USERS = [*LOG, *fields(user="STRING")]
BOUGHT = {"bought": {"events": {"table": "buys", "by": "id", "within": "2d"}}}


def test_a_repeated_row_shares_its_label_or_is_dropped(tmp_path):
    series = Series.of_clicks(tmp_path)
    series.write("views", 1, (1, "10:00"), (1, "10:00"), (2, "20:00"), (None, "11:00"), (None, "11:00"))
    series.write("views", 2, (2, "2024-01-01 20:00"), (3, "10:00"))
    series.write("clicks", 1, (1, "10:05"))
    series.write("clicks", 2, (3, "10:05"))
    series.run(1)
    assert sorted((row["id"], row["clicked"]) for row in series.rows(1)) == [(1, 1), (1, 1), (2, 0)]
    series.config["unique"] = {"by": "id"}
    first, second = series.run(1, overwrite=True), series.run(2)
    assert (first.rows.duplicates, first.rows.unlabelled, second.rows.duplicates) == (1, 2, 1)
    assert (series.values(1), series.values(2)) == ({1: 1, 2: 0}, {3: 1})


def test_a_table_without_times_keeps_each_keys_latest_row(tmp_path):
    (tmp_path / "items.csv").write_text("id,price,version\n1,5,b\n1,6,c\n1,7,\n1,8,a\n2,9,a\n")
    (tmp_path / "rows.csv").write_text("id\n1\n2\n2\n")
    items = {"inputs": str(tmp_path / "items.csv"), "input_fields": fields(id="INT64", price="INT64", version="STRING")}
    config = {
        "inputs": str(tmp_path / "rows.csv"),
        "input_fields": fields(id="INT64"),
        "unique": {"by": "id"},
        "tables": {"items": items | {"unique": {"by": "id", "keep": "last", "order": "version"}}},
        "joins": [{"table": "items", "by": "id", "fields": ["price"]}],
    }
    manifest = recprep.run(config, (series := Series(tmp_path)).out(1), progress=False)
    assert (manifest.rows.duplicates, manifest.tables["items"].duplicates) == (1, 3)
    assert series.values(1, "price") == {1: 6, 2: 9}


def test_a_resumed_row_keeps_its_verdict_and_its_split(tmp_path):
    series = Series.of_clicks(tmp_path)
    series.write("views", 1, (1, "10:00"), (2, "23:50"))
    series.write("views", 2, (3, "10:00"), (4, "20:00"))
    series.write("clicks", 1, (1, "10:05"))
    series.write("clicks", 2, (2, "00:05"))
    for day in (1, 2):
        today = {"field": "time", "op": ">=", "value": str(series.date(day))}
        splits = {"time": "time", "until": {"train": f"{series.date(day)}T18", "test": None}}
        series.run(day, changes={"preprocess": {"filter": [today]}, "splits": splits})
    assert (series.values(2, split="train"), series.values(2, split="test")) == ({3: 0}, {2: 1, 4: 0})


def test_an_event_past_the_inputs_end_labels_one_row(tmp_path):
    (tmp_path / "buys.csv").write_text("id,time,user\n0,2024-01-02 01:05,ann\n0,2024-01-04 02:00,zed\n")
    buys = {"inputs": str(tmp_path / "buys.csv"), "input_fields": USERS, "keep_state": False}
    tasks = {"bought": {"events": {"table": "buys", "by": "user", "within": "6h"}}}
    series = Series(tmp_path, input_fields=USERS, tables={"buys": buys}, tasks=tasks)
    series.write("views", 1, (0, "10:00", "bob"), (1, "22:00", "ann"))
    series.write("views", 2, (2, "01:00", "ann"))
    series.run(1), series.run(2)
    assert series.values(1, "bought") | series.values(2, "bought") == {0: 0, 1: 0, 2: 1}


def test_labels_and_aggregates_wait_an_hour_and_later_events_are_counted(tmp_path):
    joins = [{"table": "clicks", "by": "user", "aggregates": {"clicks": {"op": "count"}}}]
    for name, tasks in (("labelled", CLICKED), ("plain", {})):
        series = Series.of_clicks(tmp_path / name, USERS, joins=joins, tasks=tasks)
        series.write("views", 1, (1, "10:00", "bob"), (2, "22:55", "bob"), (3, "23:55", "ann"), (4, "12:00", "cy"))
        series.write("views", 2, (5, "10:00", "bob"))
        series.write("clicks", 1, (4, "12:05", "cy"))
        late = [(2, "2024-01-01 23:50", "ann"), (1, "2024-01-01 10:05", "dan"), (4, "2024-01-01 12:06", "cy")]
        series.write("clicks", 2, *late)
        series.run(1)
        summary = accounting(series.run(2))
        assert series.values(2, "clicks")[3] == 1
        if tasks:
            assert series.values(2) == {2: 1, 3: 0, 5: 0}
            assert "late events would have changed 1 written label(s) of tasks.clicked.events" in summary


def test_a_series_never_loses_its_pending_rows(tmp_path):
    series = Series.of_clicks(tmp_path)
    for day in (1, 2):
        series.write("views", day, (day, "10:00"), (day * 10, "23:50"))
        series.write("clicks", day, (day, "10:05"))
    series.run(1, changes={"keep_state": False})
    with pytest.raises(recprep.ConfigError, match="left 1 row.* pending and kept no state.*--rebuild"):
        series.run(2)
    series.run(2, days=2, rebuild=True)
    assert series.values(2) == {1: 1, 10: 0, 2: 1}


def by_task(folder, **config):
    tables = {"clicks": {"input_fields": LOG}, "buys": {"input_fields": LOG}}
    series = Series(folder, tables=tables, tasks=CLICKED | BOUGHT, pending="task", **config)
    for day in range(1, 5):
        series.write("views", day, (day, "10:00"), (day * 10, "23:50"))
        series.write("clicks", day, (day, "10:05"))
        series.write("buys", day, (day - 1, "09:00"))
    return series


def test_each_pair_of_row_and_task_has_weight_once(tmp_path):
    series = by_task(tmp_path)
    manifests = [series.run(day) for day in (1, 2, 3)]
    assert [each.rows.resumed for each in manifests[1:]] == [m.rows.pending + m.partly_pending for m in manifests[:2]]
    names = "id", "clicked", "weight/clicked", "bought", "weight/bought"
    written = [sorted(tuple(row[name] for name in names) for row in series.rows(day)) for day in (1, 2, 3)]
    assert written == [
        [(1, 1, 1, 0, 0)],
        [(2, 1, 1, 0, 0), (10, 0, 1, 0, 0)],  # Row 1 has been bought, but its two days are not over.
        [(1, 1, 0, 1, 1), (3, 1, 1, 0, 0), (20, 0, 1, 0, 0)],
    ]
    with pytest.raises(recprep.ConfigError, match="pending: .* must stay `task`"):
        series.run(4, changes={"pending": "row"})
    series.run(4, changes={"tasks": {"tapped": CLICKED["clicked"]} | BOUGHT})
    assert series.values(4, "weight/tapped") == {2: 0, 4: 1, 10: 0, 30: 1}


def test_a_task_with_a_threshold_on_a_float_waits_for_its_events(tmp_path):
    spent = {"events": {"table": "clicks", "by": "user", "within": "2h", "of": "price"}, "at_least": 0.7}
    log, tasks = [*LOG, *fields(user="STRING", price="DOUBLE")], {"spent": spent, "price": {}}
    series = Series.of_clicks(tmp_path, log, tasks=tasks, pending="task")
    series.write("views", 1, (1, "10:00", "u", 1), (2, "22:30", "u", 1), (3, "10:00", "", 1))
    series.write("clicks", 1, (1, "10:05", "u", 0.7), (9, "23:59", "v", 1))
    series.run(1)
    assert series.values(1, "weight/spent") == {1: 1, 2: 0, 3: 0}


def test_the_fit_and_the_sample_have_the_days_own_pending_rows(tmp_path, capsys):
    log = [*LOG, *fields(x="FLOAT", item="INT64")]
    features = {"z": {"from": "x", "operations": ["z_score"]}, "item": ["vocabulary"]}
    tables = {"buys": {"input_fields": LOG}}
    series = Series(tmp_path, input_fields=log, tables=tables, tasks=BOUGHT, preprocess={"features": features})
    for day, scale in ((1, 1), (2, 100)):
        series.write("views", day, *((*row, (row[0] % 9 + 1) * scale, day) for row in spread(500, day * 1000)))
        series.write("buys", day, (day * 1000, "10:00"))
        assert series.run(day).rows.written == 0
    assert recprep.vocabulary(series.out(2), "item")["count"].to_pylist() == [500, 500]
    assert ("drift", "x") in {change[:2] for change in diff(str(series.out(1)), str(series.out(2)), 0.1)}
    code, output = command(capsys, "verify", series.out(2))[:2]
    assert code == 0 and "ok      serving parity" in output


def test_a_statistic_is_fitted_by_the_first_run_that_has_a_spread(tmp_path):
    chains = {"z": ["z_score"], "m": ["min_max"], "b": [{"bucketize": {"quantiles": 2}}]}
    features = {name: {"from": "x", "operations": chain} for name, chain in chains.items()}
    series = Series(tmp_path, input_fields=[*LOG, *fields(x="FLOAT")], preprocess={"features": features})
    for day, values in enumerate([(0, 0), (2, 4), (4, 8)], 1):
        series.write("views", day, *((day * 10 + at, "10:00", x) for at, x in enumerate(values)))
        series.run(day)
    found = [series.values(day, name) for day in (2, 3) for name in chains]
    assert [[each[key] for key in sorted(each)] for each in found] == [[-1, 1], [0, 1], [2, 3], [1, 5], [1, 3], [3, 3]]
