"""`--score-from` gives each row the features that it would get as the only row of the next day."""

import numpy as np
import pytest

import recprep
from recprep.pipelines.stages.join import answer
from tests.pipelines.job.daily.series import LOG, Series, spread
from tests.pipelines.report.logs import command
from tests.support import fields, run, table_config

VIEWS = [*LOG, *fields(user="STRING", item="INT64", stars="INT64")]
JOINS = [
    {"by": "user", "ties": "ordered", "aggregates": {"history": {"op": "last", "of": "item", "length": 3}}},
    {"by": "item", "delay": "0s", "aggregates": {"mean": {"op": "mean", "of": "stars"}, "views": {"op": "count"}}},
    {"by": "item", "refresh": "1d", "aggregates": {"rate": {"op": "mean", "of": "clicked"}}},
    {"table": "clicks", "by": "user", "aggregates": {"clicks": {"op": "count", "window": "2d"}}},
]
FEATURES = {"item": ["vocabulary"], "history": [{"vocabulary": {"of": "item"}}], "mean": ["z_score"]}


def trained(folder, **config):
    series = Series.of_clicks(folder, VIEWS, joins=JOINS, **config)
    series.config["tasks"] = series.config["tasks"] | {"liked": {"from": "stars", "at_least": 4}}
    series.config["splits"] = {"fractions": {"train": 0.5, "test": 0.5}}
    series.config["preprocess"] = {
        "features": FEATURES,
        "filter": [{"field": "stars", "op": ">", "value": 0}],
        "downsample_negatives": {"keep_rate": 0.5},
        "drop_features": ["time"],
    }
    for day in (1, 2):
        rows = [(*row, "uvw"[row[0] % 3], row[0] % 4, row[0] % 5 + 1) for row in spread(48, day * 100)]
        series.write("views", day, *rows)
        series.write("clicks", day, *rows[::3])
        series.run(day)
    return series


def scored(series, rows, name="scored", **options):
    (path := series.folder / f"{name}.csv").write_text(
        "id,time,user,item\n" + "".join(f"{n},2024-01-03 {time},{user},{item}\n" for n, time, user, item in rows)
    )
    config = series.job(3, inputs=str(path))
    series.out = lambda day, out=series.out: series.folder / name if day == name else out(day)
    return run(config, series.out(name), score_from=series.out(2), **options)


CANDIDATES = [(3, "09:00", "u", 1), (1, "09:00", "u", 2), (2, "10:00", "u", 1), (4, "10:00", "new", 9)]


@pytest.mark.parametrize("sweep_bytes", [answer.SWEEP_BYTES, 3000])
def test_each_row_is_as_the_only_one_of_the_next_day(tmp_path, monkeypatch, capsys, sweep_bytes):
    monkeypatch.setattr(answer, "SWEEP_BYTES", sweep_bytes)
    series = trained(tmp_path)
    assert recprep.manifest(series.out(2)).rows.pending
    manifest = scored(series, CANDIDATES)
    assert (list(manifest.splits), manifest.schema.labels, manifest.rows.written) == (["train"], {}, 4)
    assert manifest.fit_digest == recprep.manifest(series.out(2)).fit_digest
    assert not (tmp_path / "scored/state").exists() and command(capsys, "verify", tmp_path / "scored")[0] == 0
    found = series.rows("scored")
    assert [row["id"] for row in found] == [3, 1, 2, 4] and found[3]["item"] == 2

    series.write("clicks", 3, (0, "23:00", "x", 0, 1))
    for candidate, row in zip(CANDIDATES[:3], found, strict=False):
        series.write("views", 3, (*candidate, 5))
        series.run(3, overwrite=True)
        stored = next(each for split in ("train", "test") for each in series.rows(3, split) if each["id"] == row["id"])
        assert row == {name: stored[name] for name in row}


def test_a_label_that_is_still_pending_counts_for_nothing(tmp_path):
    joins = [{"by": "user", "delay": "0s", "aggregates": {"rate": {"op": "mean", "of": "clicked"}}}]
    series = Series.of_clicks(tmp_path, VIEWS, joins=joins)
    series.write("views", 2, *((row, time, "u", 1, 5) for row, time in enumerate(["08:00", "12:00", "23:30", "23:40"])))
    series.write("clicks", 2, (0, "08:01", "u", 1, 5), (1, "12:01", "u", 1, 5), (9, "23:59", "u", 1, 5))
    series.config["preprocess"] = {"drop_features": ["stars"]}
    series.run(2)
    scored(series, CANDIDATES)
    assert series.values("scored", "rate") == {3: 1, 1: 1, 2: 1, 4: 0}


def test_a_candidate_without_a_past_is_scored_with_its_group(tmp_path):
    joins = [{"by": "user", "aggregates": {"since": {"op": "seconds_since"}, "earlier": {"op": "count"}}}]
    preprocess = {"filter": [{"field": "earlier", "op": ">", "value": 0}], "drop_features": ["stars"]}
    series = Series(tmp_path, input_fields=VIEWS, joins=joins, preprocess=preprocess, groups={"by": "user"})
    series.write("views", 1, (0, "08:00", "u", 1, 5))
    series.write("views", 2, (1, "08:00", "u", 1, 5), (2, "23:30", "u", 1, 5))
    series.run(1, changes={"preprocess": preprocess | {"filter": []}})
    series.run(2)
    scored(series, CANDIDATES[::-1])
    found = [(row["id"], row["earlier"], row["since"]) for row in series.rows("scored")]
    assert found == [(4, 0, 0), (2, 3, 34200), (1, 3, 34200), (3, 3, 34200)]
    (path := tmp_path / "old.csv").write_text("id,time,user,item\n1,2023-12-01,u,1\n")
    with pytest.raises(recprep.DataError, match="Score it from the dataset of an earlier day"):
        run(series.job(3, inputs=str(path)), tmp_path / "old", score_from=series.out(2))


@pytest.mark.parametrize("groups", [None, {"by": "request"}, {"by": "request", "size": 2}])
def test_scored_rows_are_read_in_the_order_of_the_input(tmp_path, monkeypatch, groups):
    monkeypatch.setattr("recprep.pipelines.stages.read.units._MAX_FILES", 1)
    requests = [(row // 2 * 7) % 50 for row in range(100)]
    config = table_config(tmp_path / "in", {"request": requests}, files=5, groups=groups, output={"num_shards": 3})
    run(config, tmp_path / "trained")
    run(config, tmp_path / "scored", score_from=tmp_path / "trained")
    for reader in (recprep.load, recprep.arrays):
        ((features, _, _),) = reader(tmp_path / "scored", batch_size=100)
        assert np.ravel(features["request"]).tolist() == requests


def test_what_cannot_be_scored_is_refused(tmp_path):
    series = trained(tmp_path)
    scored(series, CANDIDATES)
    with pytest.raises(recprep.ConfigError, match="holds rows to score"):
        series.run(3, continue_from=tmp_path / "scored")
    series.config["preprocess"]["features"] = FEATURES | {"mean": ["log1p"]}
    with pytest.raises(recprep.ConfigError, match="--score-from: 'mean' has changed"):
        scored(series, CANDIDATES, "changed")
    series.config["preprocess"]["features"] = FEATURES
    series.run(2, days=2, changes={"keep_state": False}, continue_from=None, overwrite=True)
    with pytest.raises(recprep.ConfigError, match="needs earlier events.*keep_state: true"):
        scored(series, CANDIDATES, "stateless")


def test_a_label_table_is_not_needed_but_a_features_field_is(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "sales": "item,sold\n1,1\n2,0\n",
        "items": "item,price\n1,5\n2,7\n",
        "rows": "item,shop\n1,a\n2,b\n",
        "new": "item,shop\n2,a\n",
        "lacking": "item\n2\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(text)
    (tmp_path / "job.yaml").write_text("""
        inputs: ${ROWS}.csv
        input_fields: [&item {input_name: item, input_type: INT64}, {input_name: shop}]
        tables:
          sales: {inputs: sales.csv, input_fields: [*item, {input_name: sold, input_type: INT64}]}
          items: {inputs: items.csv, input_fields: [*item, {input_name: price, input_type: FLOAT}]}
        joins: [{table: sales, by: item, fields: [sold]}, {table: items, by: item, fields: [price]}]
        tasks: {sold: {}}
        preprocess: {passthrough: [item]}
    """)
    monkeypatch.setenv("ROWS", "rows")
    run("job.yaml", "trained")
    (tmp_path / "sales.csv").unlink()
    monkeypatch.setenv("ROWS", "new")
    assert command(capsys, "check", "job.yaml", "--score-from", "trained")[0] == 0
    assert command(capsys, "run", "job.yaml", "--score-from", "trained", "-o", "scored")[0] == 0
    ((features, _, _),) = recprep.arrays("scored", passthrough=True)
    assert {name: each.item() for name, each in features.items()} == {"shop": b"a", "price": 7, "passthrough/item": 2}
    monkeypatch.setenv("ROWS", "lacking")
    with pytest.raises(recprep.DataError, match="'shop'"):
        run("job.yaml", "lacking", score_from="trained")
