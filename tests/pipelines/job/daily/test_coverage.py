"""A label is 0 only where its table covers the row's whole window."""

from datetime import date

import pytest

import recprep
from tests.pipelines.job.daily.series import CLICKED, LOG, Series, in_zone, spread
from tests.support import fields

ONCE = {"keep_state": False}


def two_days(folder, log=LOG, **config):
    series = Series.of_clicks(folder, log, **config)
    series.write("views", 1, (1, "10:00"), (2, "23:50"))
    series.write("clicks", 1, (1, "10:05"))
    series.write("views", 2, (3, "10:00"), (4, "12:00"))
    series.write("clicks", 2, (2, "00:05"), (3, "10:05"), (9, "23:00"))
    return series


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles", "+05:30"])
def test_a_folders_day_is_in_the_zone_of_the_times(tmp_path, zone):
    series = two_days(tmp_path, in_zone(LOG, zone))
    assert series.run(1).rows.pending == 1
    series.run(2)
    assert (series.values(1), series.values(2)) == ({1: 1}, {2: 1, 3: 1, 4: 0})


def test_a_window_may_state_another_zone(tmp_path):
    series = two_days(tmp_path, in_zone(LOG, "-08:00"), **ONCE)
    series.config["tables"]["clicks"]["window"] = {"timezone": "UTC"}
    assert series.run(2, days=2).joins["tasks.clicked.events"].complete_until == "2024-01-03 00:00"


def test_an_hour_that_daylight_saving_skips_is_not_missing(tmp_path):
    series = Series(tmp_path, date(2024, 3, 31), input_fields=in_zone(LOG, "Europe/Paris"))
    for hour in ("01", "03"):
        series.write("views", 1, (int(hour), f"{hour}:30"), below=hour)
    hours = {"data_root": str(tmp_path / "views"), "end_datetime": "2024-03-31T03", "hours": 3}
    config = series.config | {"explicit_datetime_inputs": hours | {"path_format": "%Y-%m-%d/%H"}}
    assert recprep.run(config, tmp_path / "out", progress=False).rows.written == 2


@pytest.mark.parametrize(
    "table",
    [
        {"window": {"days": 1}},
        {"inputs": "clicks/2024-01-02"},
        {"filter": [{"field": "time", "op": ">=", "value": "2024-01-02"}]},
        {"filter": [{"field": "day", "op": ">", "value": "20240101"}]},
    ],
)
def test_rows_from_before_a_tables_start_are_unlabelled(tmp_path, monkeypatch, table):
    series = two_days(tmp_path, **ONCE)
    monkeypatch.chdir(tmp_path)
    series.config["tables"]["clicks"] = {"input_fields": [*LOG, *fields(day="INT64")]} | table
    series.write("clicks", 1, (1, "10:05", 20240101))
    series.write("clicks", 2, (2, "00:05", 20240102), (3, "10:05", 20240102), (9, "23:00", 20240102))
    assert series.run(2, days=2).rows.unlabelled == 2
    assert series.values(2) == {3: 1, 4: 0}


def test_a_folders_date_may_be_that_of_an_export(tmp_path):
    series = two_days(tmp_path, **ONCE)
    series.write("clicks", 9, (1, "2024-01-01 10:05"), (3, "2024-01-02 10:05"), (9, "2024-01-03 10:00"))
    series.config["tables"]["clicks"]["inputs"] = str(tmp_path / "clicks/2024-01-09")
    series.run(2, days=2)
    assert series.values(2) == {1: 1, 2: 0, 3: 1, 4: 0}


def test_until_is_in_the_zone_and_does_not_pass_the_window(tmp_path):
    series = two_days(tmp_path, in_zone(LOG, "Asia/Tokyo"), **ONCE)
    for until, wanted in (("2024-01-01T11:00", {1: 1}), ("2025-01-01", {1: 1})):
        tasks = {"clicked": {"events": CLICKED["clicked"]["events"] | {"until": until}}}
        assert series.run(1, changes={"tasks": tasks}, overwrite=True).rows.pending == 1
        assert series.values(1) == wanted


def test_a_last_day_ends_with_its_last_folder_of_hours(tmp_path):
    series = Series.of_clicks(tmp_path, **ONCE)
    series.write("views", 1, (1, "00:00"), (2, "20:00"))
    series.write("clicks", 1, (1, "00:05"), below="hour=00")
    assert series.run(1).rows.pending == 1


def test_a_day_whose_events_stop_early_labels_no_later_row(tmp_path):
    series = Series.of_clicks(tmp_path)
    for day, hours in ((1, 24), (2, 12), (3, 24)):
        series.write("views", day, *(views := spread(1200, day * 10_000)))
        series.write("clicks", day, *views[: 50 * hours])
    series.run(1)
    with pytest.raises(recprep.Unexpected, match="'clicks' stops at 2024-01-02 11:58 UTC"):
        series.run(2)
    series.run(2, accept=True)
    assert series.run(3).rows.unlabelled > 600
    assert {label for day in (1, 2, 3) for label in series.values(day).values()} == {1}


@pytest.mark.parametrize(
    ("hours", "dated", "stray"),
    [
        ((12, 24, 24), False, False),
        ((24, 12, 12, 24), False, False),
        ((24, 0, 12, 24), False, False),
        ((24, 12, 24), False, True),
        ((24, 12, 24), True, False),
    ],
)
def test_days_that_are_cut_give_no_false_negative(tmp_path, hours, dated, stray):
    series, days = Series.of_clicks(tmp_path), range(1, len(hours) + 1)
    for day, until in zip(days, hours, strict=True):
        series.write("views", day, *(views := spread(480, day * 10_000)))
        if until:
            series.write("clicks", day, *views[: 20 * until], *(views[-3:-2] if stray and until < 24 else ()))
        folder = {"inputs": str(tmp_path / "clicks" / str(series.date(day)) / "*.csv")}
        place = folder if dated else {"window": {"num_missing_days_tol": 1}}
        series.run(day, changes={"tables": {"clicks": {"input_fields": LOG} | place}})
    labels = [label for day in days for label in series.values(day).values()]
    assert set(labels) == {1} and len(labels) > 20 * sum(hours) - 100


def test_a_table_that_is_quiet_each_evening_has_no_gap(tmp_path):
    series = Series.of_clicks(tmp_path)
    for day in (1, 2, 3):
        series.write("views", day, *(views := spread(480, day * 10_000)))
        series.write("clicks", day, *views[:360])
        assert series.run(day).rows.unlabelled == 0
    assert series.values(2)[10_400] == 0 == series.values(3)[20_400]


def test_a_few_events_past_midnight_do_not_hide_a_skipped_folder(tmp_path):
    series = Series.of_clicks(tmp_path)
    for day in (1, 2, 3):
        series.write("views", day, *(views := spread(240, day * 1000)))
        series.write("clicks", day, *views, *([(5, "2024-01-02 00:40"), (6, "2024-01-02 01:10")] if day == 1 else []))
    for day, days in ((1, 1), (3, 2)):
        clicks = {"input_fields": LOG, "inputs": str(tmp_path / "clicks" / str(series.date(day)))}
        series.run(day, days, {"tables": {"clicks": clicks}}, continue_from=series.out(1) if day > 1 else None)
    assert set(series.values(3).values()) == {1}


def test_one_stray_event_does_not_move_the_end(tmp_path):
    series = Series.of_clicks(tmp_path, **ONCE)
    series.write("views", 1, (0, "00:00"), (500, "23:30"))
    series.write("clicks", 1, *spread(96), (7, "2024-01-02 20:00"))
    series.config["tables"]["clicks"]["inputs"] = str(tmp_path / "clicks")
    assert series.run(1).rows.pending == 1


@pytest.mark.parametrize("gone", ["clicks", "views"])
def test_a_missing_day_is_tolerated_in_a_series(tmp_path, gone):
    series = Series.of_clicks(tmp_path, preprocess={"features": {"z": {"from": "id", "operations": ["z_score"]}}})
    for day in (1, 2, 3):
        for log in {"views", "clicks"} - ({gone} if day == 2 else set()):
            series.write(log, day, *([(day, "10:00"), (day * 10, "23:50")] if log == "views" else [(day, "10:05")]))
    series.run(1)
    with pytest.raises(recprep.NotThereYet, match="No data in 1 of the 1 days"):
        series.run(2)
    (series.config if gone == "views" else series.config["tables"]["clicks"])["window"] = {"num_missing_days_tol": 1}
    assert series.run(2).covered["" if gone == "views" else gone].missing == ["2024-01-02"]
    series.run(3)
    assert series.values(2) | series.values(3) == ({3: 1} if gone == "clicks" else {10: 0, 3: 1})


def test_an_unlabelled_row_is_no_negative_in_a_rate(tmp_path):
    joins = [{"by": "item", "aggregates": {"rate": {"op": "mean", "of": "clicked"}}}]
    series = Series.of_clicks(tmp_path, input_fields=[*LOG, *fields(item="INT64")], joins=joins, **ONCE)
    series.config["tables"]["clicks"]["window"] = {"days": 1}
    series.write("views", 1, (1, "10:00", 7))
    series.write("views", 2, (2, "10:00", 7), (3, "15:00", 7))
    series.write("clicks", 2, (2, "10:05"))
    series.run(2, days=2)
    assert series.values(2, "rate") == {2: 0, 3: 1}
