"""With `refresh`, a request of ids alone gets the features that the next day's run stores."""

import random
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import recprep
from recprep.pipelines.stages.join import answer
from tests.generated.running import as_rows
from tests.pipelines.job.daily.series import LOG, Series, in_zone
from tests.pipelines.report.logs import command
from tests.support import fields

ZONE = "Europe/Paris"
EVENTS = in_zone([*LOG, *fields(user="STRING", item="INT64")], ZONE)
HISTORY = {"history": {"op": "last", "of": "item", "length": 3}, "latest": {"op": "last", "of": "item"}}
COUNTERS = {
    "views": {"op": "count", "window": "2d"},
    "rate": {"op": "mean", "of": "clicked", "prior": {"mean": 0.25, "count": 2}},
    "idle": {"op": "seconds_since"},
}
SERVED = ["history", "latest", "latest_price", *COUNTERS]


def ranker(folder, **config):
    """Four days around the start of daylight saving. A tenth of the rows and clicks come a day late."""
    (folder / "items.csv").write_text("item,price\n" + "".join(f"{item},{item / 2}\n" for item in range(9)))
    items = {"inputs": str(folder / "items.csv"), "input_fields": fields(item="INT64", price="FLOAT"), "time": None}
    series = Series.of_clicks(folder, EVENTS, first=date(2024, 3, 29), max_lateness="2d", **config)
    series.config["tables"]["items"] = items
    series.config["joins"] = [
        {"table": "clicks", "by": "user", "refresh": "1d", "aggregates": HISTORY},
        {"table": "items", "by": {"latest": "item"}, "fields": {"latest_price": "price"}},
        {"by": "item", "refresh": "1d", "aggregates": COUNTERS},
    ]
    series.config["preprocess"] = {"drop_features": ["time"], "features": {"history": [{"hash": {"buckets": 99}}]}}
    chance, views, delivered = random.Random(0), {}, {(log, day): [] for log in ("views", "clicks") for day in range(6)}
    for day, number in ((day, day * 1000 + each) for day in range(1, 5) for each in range(150)):
        time = datetime.combine(series.date(day), datetime.min.time()) + timedelta(minutes=chance.randrange(180, 1430))
        row = number, time, chance.choice("aaaabcd" + "e" * (day > 2)), chance.randrange(day * 3)
        arrives = day + (chance.random() < 0.1)
        views[number] = day, arrives, *row[1:]
        delivered["views", arrives].append(row)
        if chance.random() < 0.3:
            delivered["clicks", day + (chance.random() < 0.2)].append((number, time + timedelta(minutes=5), *row[2:]))
    for (log, day), rows in delivered.items():
        series.write(log, day, *rows)
    return series, views


@pytest.mark.parametrize("sweep_bytes", [answer.SWEEP_BYTES, 6000])
def test_the_state_that_is_served_is_what_the_next_day_stores(tmp_path, monkeypatch, capsys, sweep_bytes):
    monkeypatch.setattr(answer, "SWEEP_BYTES", sweep_bytes)
    series, views = ranker(tmp_path, serving={"state": True, "tables": ["items"]})
    for day in range(1, 5):
        series.run(day)
    stored = {row["id"]: row for day in range(1, 5) for row in series.rows(day)}
    for day in (2, 3, 4):
        numbers = [number for number in stored if views[number][:2] == (day, day)]
        request = {"id": numbers, "user": [views[n][3] for n in numbers], "item": [views[n][4] for n in numbers]}
        transformer = recprep.transformer(series.out(day - 1))
        assert transformer.fields == list(request) and len(numbers) > 100
        features = {name: as_rows(values) for name, values in transformer(request).items()}
        model = tf.saved_model.load(series.out(day - 1) / "serving")
        graph = model.signatures["tensors"](
            **{
                name: tf.constant(values, tf.string if name == "user" else tf.int64)[:, None]
                for name, values in request.items()
            }
        )
        for name in SERVED:
            wanted = [stored[number][name] if name == "history" else [stored[number][name]] for number in numbers]
            assert features[name] == wanted, (day, name)
            assert graph[name].numpy().ravel().tolist() == [value for row in wanted for value in row]
    assert command(capsys, "verify", series.out(4))[0] == 0


def test_a_row_sees_what_had_come_by_its_zones_last_midnight(tmp_path):
    series, views = ranker(tmp_path)
    manifests = [series.run(day) for day in range(1, 5)]

    def instant(time):
        return time.replace(tzinfo=ZoneInfo(ZONE)).timestamp()

    for number, count in (pair for day in range(1, 5) for pair in series.values(day, "views").items()):
        day, arrives, time, _, item = views[number]
        midnight = instant(time.replace(hour=0, minute=0))
        seen = (each for each in views.values() if each[4] == item and each[1] < max(arrives, day))
        assert count == sum(midnight - 2 * 86_400 <= instant(each[2]) < midnight for each in seen)
    current = series.out(3) / "state/current/joins.2-by-item"
    assert (
        (current / "_as_of.txt").read_text()
        == "2024-03-31T22:00:00.000Z\n"
        == f"{manifests[2].joins['joins.2'].as_of}\n"
    )
    assert pq.read_table(current).column_names == ["item", *COUNTERS]


def test_serving_state_needs_a_join_with_refresh(tmp_path):
    with pytest.raises(recprep.ConfigError, match="serving.state: it needs"):
        Series(tmp_path, serving={"state": True}).run(1)


def of_counts(folder, **join):
    joins = [{"by": "item", "refresh": "1d", "aggregates": {"views": {"op": "count"}}} | join]
    return Series(folder, input_fields=[*LOG, *fields(item="INT64")], joins=joins, serving={"state": True})


def test_during_a_delay_a_row_sees_what_was_still_being_served(tmp_path):
    series = of_counts(tmp_path, delay="2h")
    series.write("views", 1, (1, "10:00", 7))
    series.write("views", 2, (2, "2024-01-01 23:50", 7))
    series.write("views", 3, (3, "01:00", 7), (4, "03:00", 7))
    for day in (1, 2, 3):
        series.run(day)
    served = [recprep.transformer(series.out(day))({"id": [0], "time": [0], "item": [7]})["views"] for day in (1, 2)]
    assert series.values(3, "views") == {3: 1, 4: 2} and [each.item() for each in served] == [1, 2]


def test_files_that_end_between_two_refreshes_give_the_values_of_one_run(tmp_path):
    series, start = of_counts(tmp_path), datetime(2024, 1, 1, 0, 30)
    for day in (1, 2, 3):
        hours = range(24 * day - 21, 24 * day + 3)
        series.write("views", day, *((hour, start + timedelta(hours=hour), 7) for hour in hours))
        series.run(day, changes={"inputs": str(tmp_path / "views" / str(series.date(day)))})
    counts = series.values(2, "views") | series.values(3, "views")
    assert counts == {hour: hour // 24 * 24 - 3 for hour in range(27, 75)}


@pytest.mark.parametrize(
    ("refresh", "zone", "message"), [("6h", "UTC", "Make it a number of days"), ("1d", "Asia/Tokyo", "would be stale")]
)
def test_state_is_not_served_unless_a_run_ends_at_each_refresh(tmp_path, refresh, zone, message):
    series = of_counts(tmp_path, refresh=refresh)
    series.write("views", 1, (1, "10:00", 7))
    with pytest.raises(recprep.ConfigError, match=f"joins.0.refresh: .*{message}"):
        series.run(1, changes={"window": {"timezone": zone}})
