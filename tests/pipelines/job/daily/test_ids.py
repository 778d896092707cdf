"""Ids through repairs, changes, expiry and damage."""

import shutil
import signal
from functools import partial

import pytest

import recprep
from recprep.pipelines.dataset import lineage
from tests.pipelines.job.daily.series import CLICKED, LOG, Series
from tests.pipelines.report import logs
from tests.pipelines.runners.processes import command, strike
from tests.support import fields

VIEWS = [{"by": "item", "aggregates": {"views": {"op": "count"}}}]


def of_items(folder, *days, **options):
    features = {"item": [{"vocabulary": options}]}
    log = [*LOG, *fields(item="STRING")]
    series = Series(folder, input_fields=log, preprocess={"features": features}, joins=VIEWS)
    for day, items in enumerate(days, 1):
        write(series, day, items)
        series.run(day)
    return series


def write(series, day, items):
    series.write("views", day, *((day * 100 + at, f"10:{at:02}", item) for at, item in enumerate(items)))


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_repaired_day_keeps_its_ids_and_the_later_days_are_stale(tmp_path, capsys):
    series = of_items(tmp_path, "ab", "ccd", "e", "f")
    before = series.ids(4)
    series.run(2, overwrite=True)
    assert logs.command(capsys, "verify", series.out(4))[0] == 0  # The same inputs gave the same day.

    write(series, 2, "ddxx")
    series.run(2, overwrite=True)
    assert series.ids(2) == {token: before[token] for token in "abcd"} | {"x": before["e"]}
    stale = r"004 descends from .*002, which has been replaced.* order: .*003, .*004$"
    write(series, 5, "g")
    for refused in (partial(series.run, 5), partial(series.rows, 4), partial(recprep.load, series.out(4))):
        with pytest.raises(recprep.DatasetError, match=stale):
            refused()
    code, output = logs.command(capsys, "verify", series.out(4), "--json")[:2]
    assert code == 1 and '"check": "lineage", "status": "FAILED"' in output

    series.run(3, overwrite=True)
    with pytest.raises(recprep.DatasetError, match=r"order: [^,]*004$"):
        series.run(5)
    series.run(4, overwrite=True), series.run(5)
    assert sorted(series.ids(5).values()) == list(range(3, 11)) and series.ids(5).items() > series.ids(2).items()


def test_a_series_may_be_moved_pruned_or_take_turns_between_two_folders(tmp_path):
    series = of_items(tmp_path, "a", "b", "c")
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy/001")
    for day, items in ((4, "d"), (5, "e")):
        write(series, day, items)
        today, yesterday = (tmp_path / "copy" / f"{2 + number % 2:03}" for number in (day, day + 1))
        recprep.run(series.job(day), today, continue_from=yesterday, overwrite=True, progress=False)
    write(series, 2, "z")
    series.run(2, overwrite=True)
    assert recprep.vocabulary(today, "item")["token"].to_pylist() == list("abcde")
    assert len(list(recprep.arrays([yesterday, today], batch_size=1))) == 2


def test_an_aggregate_may_go_and_a_new_one_needs_a_rebuild(tmp_path):
    series = of_items(tmp_path, "ab", "ba", capacity=5)
    write(series, 3, "cab")
    more = [{"by": "item", "aggregates": {"views": {"op": "count"}, "recent": {"op": "count", "window": "36h"}}}]
    with pytest.raises(recprep.ConfigError, match="joins.0: this is new.*--rebuild"):
        series.run(3, changes={"joins": more})
    series.config |= {"joins": more, "preprocess": {"features": {"item": [{"vocabulary": {"capacity": 9}}]}}}
    assert series.run(3, days=3, rebuild=True).rows.written == 7
    assert series.ids(3) == series.ids(2) | {"c": 5} and series.values(3, "recent")[301] == 1

    del more[0]["aggregates"]["views"]
    write(series, 4, "a"), write(series, 5, "a"), write(series, 6, "a")
    series.run(4)
    assert series.values(4, "recent") == {400: 1}
    series.config["joins"] = []
    assert series.run(5).rows.written == 1
    with pytest.raises(recprep.ConfigError, match="a capacity of 8, but .* a capacity of 9"):
        series.run(6, changes={"preprocess": {"features": {"item": [{"vocabulary": {"capacity": 8}}]}}})


def test_a_rebuild_is_not_read_with_the_days_whose_rows_it_has(tmp_path):
    series = of_items(tmp_path, "ab", "ba")
    write(series, 3, "cab")
    series.run(3, days=2, rebuild=True)
    with pytest.raises(recprep.DatasetError, match="003 is a rebuild, which has the rows of [^ ]*002 again"):
        next(iter(recprep.arrays(tmp_path / "data/*", batch_size=9)))
    assert sum(len(batch[0]["id"]) for batch in recprep.arrays([series.out(1), series.out(3)], batch_size=9)) == 7


def test_a_repair_with_another_min_count_keeps_the_ids(tmp_path):
    series = of_items(tmp_path, "a", "xx")
    write(series, 2, "xxyyy")
    series.run(2, overwrite=True, changes={"preprocess": {"features": {"item": [{"vocabulary": {"min_count": 2}}]}}})
    assert series.ids(2) == {"a": 3, "x": 4, "y": 5}


def test_folders_may_take_turns_for_longer_than_a_day_remembers(tmp_path, monkeypatch):
    monkeypatch.setattr(lineage, "REMEMBERED_RUNS", 3)
    series = of_items(tmp_path)
    series.out = lambda day: tmp_path / "data" / str(day % 3)
    for day in range(1, 7):
        write(series, day, "a")
        series.run(day, overwrite=True)
    assert [series.values(day, "views") for day in (4, 5, 6)] == [{400: 3}, {500: 4}, {600: 5}]


def test_a_vocabulary_may_be_empty(tmp_path):
    assert of_items(tmp_path, "ab", min_count=5).values(1, "item") == {100: 2, 101: 2}


def test_a_token_does_not_expire_while_its_row_is_pending(tmp_path):
    tasks = {"clicked": {"events": CLICKED["clicked"]["events"] | {"within": "3d"}}}
    features = {"features": {"item": [{"vocabulary": {"expire": 2}}]}}
    series = Series.of_clicks(tmp_path, input_fields=[*LOG, *fields(item="STRING")], tasks=tasks, preprocess=features)
    for day, item in enumerate("abcdef", 1):
        write(series, day, item)
        series.write("clicks", day, (day * 100, "11:00"))
        series.run(day)
    assert series.values(4, "item") == {100: series.ids(1)["a"]}
    assert "a" in series.ids(5) and "a" not in series.ids(6)


def test_an_expired_id_goes_to_a_new_token(tmp_path):
    series = of_items(tmp_path, "aab", "bc", "bc", "b", capacity=5, expire=2)
    assert [series.ids(day) for day in (2, 3)] == [{"a": 3, "b": 4}, {"c": 3, "b": 4}]
    is_new = [recprep.vocabulary(series.out(day), "item")["is_new"].to_pylist() for day in (1, 2, 3, 4)]
    assert is_new == [[True, True], [False, False], [True, False], [False, False]]
    assert len(list(recprep.arrays([series.out(day) for day in (2, 3, 4)], batch_size=1))) == 5
    with pytest.raises(recprep.DatasetError, match="The id 3 of 'item' stands for one token in .*001 and for another"):
        recprep.arrays(tmp_path / "data/*")
    before = (series.out(3) / "verify/identity.json").read_text()
    series.run(3, overwrite=True)
    assert (series.out(3) / "verify/identity.json").read_text() == before


def test_a_token_in_a_history_is_seen_and_an_erased_one_rests(tmp_path):
    series = Series(tmp_path, input_fields=[*LOG, *fields(item="STRING", user="STRING")])
    series.config["joins"] = [{"by": "user", "aggregates": {"history": {"op": "last", "of": "item", "length": 9}}}]
    features = {"item": [{"vocabulary": {"expire": 2}}], "history": [{"vocabulary": {"of": "item"}}]}
    for day, items in enumerate(["ax", "b", "c", "d"], 1):
        erased = [{"field": "item", "op": "!=", "value": "x"}] if day > 1 else []
        series.write("views", day, *((day * 10 + at, "10:00", item, "ann") for at, item in enumerate(items)))
        series.run(day, changes={"preprocess": {"features": features, "filter": erased}})
    assert series.ids(4) == {"a": 3, "b": 5, "c": 4, "d": 6}


@pytest.mark.parametrize("name", ["transform/fit/pass-1.arrow", "transform/fit/pass-1.json", "transform/files.bin"])
def test_a_flipped_bit_is_not_taken_over(tmp_path, name):
    series = of_items(tmp_path, "ab")
    ids = series.ids(1)
    flip(series.out(1) / name), flip(series.out(1) / "serving/saved_model.pb")
    write(series, 2, "c")
    uses = {
        name: partial(series.run, 2),
        "serving/saved_model.pb": partial(recprep.export, None, series.out(1), tmp_path / "m"),
    }
    for damaged, use in uses.items():
        with pytest.raises(recprep.DatasetError, match=f"001/{damaged} fails its checksum.*wrote .*001 again"):
            use()
    for use in (series.ids, lambda day: recprep.fit_of(series.out(day))) if "fit" in name else ():
        with pytest.raises(recprep.DatasetError, match="fails its checksum"):
            use(1)
    series.run(1, overwrite=True), series.run(2)
    assert series.ids(2) == ids | {"c": 5}


@pytest.mark.parametrize("pattern", ["state/records/*/*", "state/current/*/*.parquet", "transform/fit/*.arrow"])
def test_a_file_that_is_damaged_while_it_is_staged_is_not_committed(tmp_path, pattern):
    series = of_items(tmp_path, "ab")
    write(series, 2, "bc")
    series.config["expect"] = {"rows": {"min": 9}}
    with pytest.raises(recprep.Unexpected):
        series.run(2)
    flip(staged := next(series.out(2).glob(f"_recprep_work/*/dataset/{pattern}")))
    with pytest.raises(recprep.DatasetError, match=f"{staged.name} was lost, changed or cut short"):
        series.run(2, accept=True)
    series.run(2, accept=True)
    assert series.values(2, "views") == {200: 1, 201: 0}


def test_a_repair_that_is_killed_in_its_commit_keeps_the_ids(tmp_path):
    series = of_items(tmp_path, "a", "bbc")
    write(series, 2, "ccb")
    arguments, point = [*series.arguments(2), "--overwrite"], 10
    while (killed := command(*arguments, before=[partial(strike, series.out(2), point, "kill")])).code:
        assert killed.code == -signal.SIGKILL
        point += 10
    assert point > 10 and series.ids(2) == {"a": 3, "b": 4, "c": 5}
