"""A broken day is not committed, and a scheduler can tell why."""

import json
import shutil

import pytest

import recprep
from tests.pipelines.job.daily.series import LOG, Series, spread
from tests.pipelines.report.logs import command
from tests.support import fields

VIEWS = [*LOG, *fields(item="INT64", price="FLOAT")]


def write(series, day, count=1200, item=0, price=1.5, key=0):
    views = spread(count, day * 10_000)
    series.write("views", day, *((*row, item + row[0] % 5, price) for row in views))
    series.write("clicks", day, *((number + key, time) for number, time in views[::4]))


def of_views(folder):
    features = {"item": [{"vocabulary": {"capacity": 8}}]}
    return Series.of_clicks(folder, input_fields=VIEWS, preprocess={"features": features})


@pytest.fixture(scope="module")
def backfill(tmp_path_factory):
    series = of_views(tmp_path_factory.mktemp("backfill"))
    for day in range(1, 8):
        write(series, day)
    series.run(7, days=7)
    return series.out(7)


@pytest.fixture
def series(tmp_path, backfill):
    shutil.copytree(backfill, (series := of_views(tmp_path)).out(7))
    return series


@pytest.mark.parametrize(
    ("day", "message"),
    [
        ({"count": 120}, "the input has 120 rows a day, under a fifth of the 1,200"),
        ({"price": None}, "no row has 'price', which 100% had"),
        ({"key": 5000}, "tasks.clicked.events matches none of the 1,200 rows"),
        ({"item": 100}, "the vocabulary of 'item' is full, and about 100% of its values are unknown"),
    ],
)
def test_a_broken_day_is_held_unasked(series, day, message):
    write(series, 8, **day)
    with pytest.raises(recprep.Unexpected, match=message):
        series.run(8)
    assert {path.name for path in series.out(8).iterdir()} == {"_recprep_work", "report.html", "report.json"}
    write(series, 8)
    assert series.run(8).accepted == []


@pytest.mark.parametrize(
    ("met", "missed", "message"),
    [
        ({"rows": {"min": 100}}, {"rows": {"min": 100, "max": 119}}, "120 were read, more than 119"),
        ({"missing": {"price": 1}}, {"missing": {"price": 0.5}}, "missing.price: 100.00% of the rows"),
        (
            {"out_of_vocabulary": {"item": 0.7}},
            {"out_of_vocabulary": {"item": 0.5}},
            r"about (59|60)\.\d% of its values",
        ),
        ({"positive_rate": {"clicked": [0.2, 0.3]}}, {"positive_rate": {"clicked": [0, 0.1]}}, "clicked: it is 2"),
    ],
)
def test_what_the_config_states_takes_the_place_of_the_usual(series, met, missed, message):
    days = {"rows": {"count": 120}, "missing": {"price": None}, "out_of_vocabulary": {"item": 3}}
    write(series, 8, **days.get(next(iter(met)), {}))
    if "rows" in met:
        series.write("clicks", 8, *spread(300, 80_000))
    with pytest.raises(recprep.Unexpected, match=message):
        series.run(8, changes={"expect": missed})
    assert series.run(8, changes={"expect": met}).accepted == []


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"missing": {"prise": 0}}, "expect.missing: 'prise' is no field.*price"),
        ({"out_of_vocabulary": {"price": 0}}, "'price' is no feature that holds the ids"),
        ({"positive_rate": {"item": [0, 1]}}, "'item' is no task"),
        ({"positive_rate": {"clicked": [0.5, 0.1]}}, "lowest rate first"),
    ],
)
def test_an_expectation_that_could_not_be_measured_is_refused(series, expect, message):
    with pytest.raises(recprep.ConfigError, match=message):
        series.run(8, changes={"expect": expect})


def test_exit_statuses(series, capsys, monkeypatch):
    def status(*flags):
        code, output = command(capsys, *series.arguments(8), "--json", *flags)[:2]
        result = json.loads(output.splitlines()[0])
        assert result["exit_status"] == code
        return result

    assert status()["exit_status"] == 75
    write(series, 8, price=None)
    assert (held := status())["exit_status"] == 3 and "--accept" in held["error"]
    with monkeypatch.context() as patched:  # No row is read again.
        patched.setattr("recprep.pipelines.stages.transform.check_rows", None)
        assert len((accepted := status("--accept"))["accepted"]) == 1 and accepted["rows"]["read"] == 1200
        assert status() == accepted
    write(series, 8)
    assert "already holds a dataset" in status()["error"]


def test_a_missing_day_does_not_lower_what_is_expected(series):
    series.config["window"] = {"num_missing_days_tol": 1}
    write(series, 8)
    shutil.rmtree(series.folder / "views" / str(series.date(8)))
    series.run(8)
    write(series, 9, key=5000)
    with pytest.raises(recprep.Unexpected, match="matches none of the 1,200 rows"):
        series.run(9)
    write(series, 10)
    with pytest.raises(recprep.DatasetError, match="not a dataset yet.*--accept"):
        series.run(10)


def test_a_rebuild_must_reach_the_pending_rows_and_the_joins_windows(tmp_path):
    series = of_views(tmp_path)
    series.config["joins"] = [{"by": "item", "aggregates": {"views": {"op": "count", "window": "3d"}}}]
    for day in range(1, 5):
        write(series, day)
    series.run(3, days=3)
    with pytest.raises(recprep.Unexpected, match=r"lacks 99 of the rows(.|\n)*read the input from 2024-01-02 00:00"):
        series.run(4, rebuild=True)
    assert series.run(4, days=3, rebuild=True).accepted == []
