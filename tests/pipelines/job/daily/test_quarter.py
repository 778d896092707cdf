"""Ninety daily runs, through all that befalls real logs, against a reference that knows only the events."""

import random
import signal
from collections import defaultdict
from datetime import date, datetime, timedelta
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

import recprep
from tests.generated.running import as_rows, files_with
from tests.pipelines.job.daily.series import CLICKED, LOG, Series, in_zone
from tests.pipelines.runners.processes import command, strike
from tests.support import fields

ZONE, FIRST = ZoneInfo("Europe/Paris"), date(2024, 2, 15)
DAYS, ROWS, HOUR = 90, 1100, 3600
WITHIN = {"clicked": HOUR, "bought": 7 * 24 * HOUR}
NO_CLICKS, LATE, NO_VIEWS, WRONG, REBUILT, ERASED, BROKEN, KILLED = 12, 25, 33, 38, 52, 60, 70, 75
WINDOW, GONE = 10, "user-7."
"""The days that the rebuild reads, and the user who is erased."""


class View(NamedTuple):
    id: int
    time: int
    user: str
    item: int


def midnight(day):
    return int(datetime.combine(FIRST + timedelta(day - 1), datetime.min.time(), ZONE).timestamp())


def day_of(time):
    return (datetime.fromtimestamp(time, ZONE).date() - FIRST).days + 1


def simulate():
    """The views, each task's events by their view's id, and what each day's folders hold."""
    chance, views, events, folders = random.Random(0), [], defaultdict(dict), defaultdict(list)
    for day in (day for day in range(1, DAYS + 1) if day != NO_VIEWS):
        for number in range(ROWS):
            time, item = chance.randrange(midnight(day), midnight(day + 1)), 5 * day + chance.randrange(40)
            views.append(view := View(day * 10_000 + number, time, f"user-{chance.randrange(40)}.", item))
            for lag in [0, *([chance.choice([0, 6 * HOUR])] if chance.random() < 0.03 else [])]:
                folders["views", day_of(time + lag)].append(view)
            for task, log, share in (("clicked", "clicks", 0.25), ("bought", "buys", 0.1)):
                if chance.random() < share:
                    at = events[task][view.id] = time + chance.randrange(WITHIN[task] * 5 // 4)
                    folders[log, day_of(at + chance.choice([0, 0, 0, 1800]))].append(view._replace(time=at))
    return views, events, folders


def deliver(series, folders, day, *logs, change=lambda rows: rows):
    for log in logs:
        series.write(log, day, *change(folders[log, day]))


def daily_ranker(folder):
    log = in_zone([*LOG, *fields(user="STRING", item="INT64")], ZONE.key)
    log[1] |= {"unit": "s"}
    tolerant = {"window": {"num_missing_days_tol": 1}}
    history = {"history": {"op": "last", "of": "item", "length": 4}}
    features = {
        "user": ["vocabulary"],
        "item": [{"vocabulary": {"capacity": 150, "expire": 5}}],
        "history": [{"vocabulary": {"of": "item"}}],
    }
    return Series(
        folder,
        FIRST,
        input_fields=log,
        unique={"by": "id"},
        pending="task",
        tables={"clicks": {"input_fields": log} | tolerant, "buys": {"input_fields": log}},
        tasks=CLICKED | {"bought": {"events": {"table": "buys", "by": "id", "within": "7d"}}},
        joins=[
            {"table": "clicks", "by": "user", "refresh": "1d", "aggregates": history},
            {"by": "item", "refresh": "1d", "aggregates": {"views": {"op": "count", "window": "3d"}}},
        ],
        preprocess={"features": features, "drop_features": ["time"]},
        serving={"state": True},
        **tolerant,
    )


def operate(series, folders):
    for day in range(1, DAYS + 1):
        deliver(series, folders, day, *{"views", "clicks"} - {{NO_VIEWS: "views", NO_CLICKS: "clicks"}.get(day)})
        if day == LATE:
            with pytest.raises(recprep.NotThereYet):
                series.run(day)
        deliver(series, folders, day, "buys")
        if day == WRONG:
            deliver(series, folders, day, "clicks", change=lambda rows: rows[::2])
        if day == WRONG + 3:
            deliver(series, folders, WRONG, "clicks")
            series.run(WRONG, overwrite=True)
            with pytest.raises(recprep.DatasetError, match="has been replaced"):
                series.run(day)
            series.run(WRONG + 1, overwrite=True), series.run(WRONG + 2, overwrite=True)
        if day == REBUILT:
            series.config["joins"][0]["aggregates"]["clicks"] = {"op": "count", "window": "2d"}
        if day == ERASED:
            series.config["preprocess"]["filter"] = [{"field": "user", "op": "!=", "value": GONE}]
        if day == BROKEN:
            deliver(series, folders, day, "clicks", change=lambda rows: [row._replace(id=-row.id) for row in rows])
            with pytest.raises(recprep.Unexpected, match="tasks.clicked.events matches none"):
                series.run(day)
            deliver(series, folders, day, "clicks")
        if day == KILLED:
            killed = command(*series.arguments(day), before=[partial(strike, series.out(day), 25, "kill")])
            assert killed.code == -signal.SIGKILL
        series.run(day, days=WINDOW, rebuild=True) if day == REBUILT else series.run(day)


def expected_pairs(views, events):
    """Each pair of row and task whose label can be known by the end."""
    pairs = {}
    for view, (task, within) in ((view, each) for view in views for each in WITHIN.items()):
        known_on = day_of(view.time + within + HOUR - 1)
        in_gap = task == "clicked" and midnight(NO_CLICKS) - within < view.time < midnight(NO_CLICKS + 1)
        if known_on <= DAYS and not in_gap and not (view.user == GONE and known_on >= ERASED):
            at = events[task].get(view.id)
            pairs[view.id, task] = int(at is not None and at < view.time + within)
    return pairs


def test_a_quarter(tmp_path):
    (views, events, folders), series = simulate(), daily_ranker(tmp_path)
    # The missing folder takes with it the clicks that came late into it, which no label can know of.
    events["clicked"] = {
        row.id: row.time for day in range(DAYS + 2) if day != NO_CLICKS for row in folders["clicks", day]
    }
    operate(series, folders)

    found, rows = {}, {day: series.rows(day) for day in range(1, DAYS + 1)}
    first_rebuilt = REBUILT - WINDOW + 1
    for day, row, task in ((each, row, task) for each in rows for row in rows[each] for task in WITHIN):
        if row[f"weight/{task}"] and not (day < REBUILT and row["id"] // 10_000 >= first_rebuilt):
            assert (row["id"], task) not in found and row[f"weight/{task}"] == 1
            found[row["id"], task] = row[task]
    assert found == expected_pairs(views, events)

    by_id = {view.id: view for view in views}
    for day in (20, 46, 47, 80):
        today = [
            row
            for each in range(day, day + 9)
            if each < REBUILT or day > REBUILT
            for row in rows[each]
            if row["id"] // 10_000 == day
        ]
        asked = [by_id[row["id"]] for row in today]
        served = recprep.transformer(series.out(day - 1))(
            {name: [getattr(v, name) for v in asked] for name in ("id", "user", "item")}
        )
        assert [each for (each,) in as_rows(served["views"])] == [row["views"] for row in today]
        start = midnight(day) - 3 * 24 * HOUR
        recent = [
            view.item for view in views if start <= view.time < midnight(day) and (day < ERASED or view.user != GONE)
        ]
        assert [row["views"] for row in today] == [recent.count(view.item) for view in asked]

    last = recprep.manifest(series.out(DAYS))
    assert last.vocabularies["item"].reused > 250 and last.vocabularies["item"].out_of_vocabulary < 0.01
    assert files_with(series.out(ERASED - 1), GONE) and not files_with(series.out(ERASED), GONE)
    sizes = [
        sum(path.stat().st_size for path in series.out(day).glob("state/**/*") if path.is_file()) for day in (30, 90)
    ]
    assert sizes[1] < 1.2 * sizes[0]
